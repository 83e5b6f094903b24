#include "server/plan/placement.h"

#include "kernels/core/status.h"
#include "server/graph/model.h"

namespace opmux {
namespace {

// Work moves when one CPU thread would need eight times as long as a bus of 12 GB/s takes for its
// tensors, and a round trip besides. Of the built-in ops, only products get there.
constexpr double kSecondsPerMovedByte = 8 / 12e9;
constexpr double kRoundTripSeconds = 200e-6;

Accelerator* PlaceUnbound(const Graph& graph, const Graph::Node& node, const Placement& so_far,
                          absl::Span<Accelerator* const> candidates) {
  const auto can_run = [&](const Accelerator* gpu) {
    return gpu->healthy() && node.op->FindKernel(gpu->kind(), node.dtype) != nullptr;
  };
  struct Share {
    Accelerator* gpu;
    double bytes;
  };
  absl::InlinedVector<Share, 2> shares = {{nullptr, 0}};
  double moved = 0;
  for (const int id : node.inputs) {
    // A constant goes up only once, so it weighs nothing.
    if (graph.values[id].constant != nullptr) continue;
    auto share = std::ranges::find(shares, so_far.values[id], &Share::gpu);
    if (share == shares.end()) share = shares.insert(share, {so_far.values[id], 0});
    share->bytes += static_cast<double>(graph.values[id].type.bytes());
    moved += static_cast<double>(graph.values[id].type.bytes());
  }
  Accelerator* holder = std::ranges::max(shares, {}, [](const Share& share) {
                          return std::pair(share.bytes, share.gpu != nullptr);
                        }).gpu;
  if (holder != nullptr && can_run(holder)) return holder;

  for (const int id : node.outputs) moved += static_cast<double>(graph.values[id].type.bytes());
  const double seconds = node.work * PriorSeconds(node.def().complexity);
  if (seconds < moved * kSecondsPerMovedByte + kRoundTripSeconds) return nullptr;
  const auto first = std::ranges::find_if(candidates, can_run);
  return first == candidates.end() ? nullptr : *first;
}

// It follows from the model alone, so a row's bits do not depend on how many there are.
Accelerator* PlaceInModel(const Graph::Node& node, absl::Span<Accelerator* const> gpus) {
  constexpr int64_t kLeastWeightBytes = 4 << 20;
  const int64_t bytes = node.model->weight_bytes;
  for (Accelerator* gpu : gpus) {
    if (!gpu->healthy() || bytes < kLeastWeightBytes || bytes > gpu->memory_limit() / 2) continue;
    return node.op->FindKernel(gpu->kind(), node.dtype) != nullptr ? gpu : nullptr;
  }
  return nullptr;
}

absl::StatusOr<Placement::Node> PlaceNode(const Graph& graph, const Graph::Node& node,
                                          const Placement& so_far, const Devices& devices,
                                          bool offload) {
  Accelerator* gpu = nullptr;
  if (!node.binding.empty()) {
    OPMUX_ASSIGN_OR_RETURN(gpu, PlaceBound(node.binding, devices));
  } else if (node.model != nullptr) {
    gpu = PlaceInModel(node, devices.gpus);
  } else if (!devices.gpus.empty()) {
    const size_t candidates = offload ? devices.gpus.size() : 0;
    gpu = PlaceUnbound(graph, node, so_far, absl::MakeSpan(devices.gpus).first(candidates));
  }
  const Device& device = devices[gpu];
  const KernelDef* kernel = node.op->FindKernel(device.kind(), node.dtype);
  if (kernel != nullptr) return Placement::Node{gpu, kernel};
  return absl::UnimplementedError(absl::StrCat(device.name(), " has no kernel for dtype ",
                                               Name(node.dtype), "; cast, or use another device"));
}

}  // namespace

absl::StatusOr<Accelerator*> PlaceBound(absl::string_view binding, const Devices& devices) {
  if (binding == devices.cpu->name()) return nullptr;
  for (Accelerator* gpu : devices.gpus) {
    if ((binding == "gpu" || binding == gpu->name()) && gpu->healthy()) return gpu;
  }
  OPMUX_RETURN_IF_ERROR(CheckBinding(binding));
  std::string present = devices.cpu->name();
  for (const Accelerator* gpu : devices.gpus) {
    absl::StrAppend(&present, ", ", gpu->name(), gpu->healthy() ? "" : " (failed)");
  }
  return absl::FailedPreconditionError(
      absl::StrCat("device ", Quote(binding), " is not available; this daemon has ", present));
}

std::optional<Placement> Place(Graph& graph, const Devices& devices, const KeptTensors* kept,
                               bool offload) {
  Placement placement;
  placement.nodes.reserve(graph.nodes.size());
  placement.values.resize(graph.values.size());
  for (const auto& [name, id] : graph.kept_reads) {
    if (id != kNone) placement.values[id] = kept->at(name).gpu;
  }
  for (const Graph::Node& node : graph.nodes) {
    int fault = graph.FaultAmong(node.inputs);
    if (fault == kNone) {
      const auto placed = PlaceNode(graph, node, placement, devices, offload);
      if (placed.ok()) {
        placement.nodes.push_back(*placed);
        for (const int id : node.outputs) placement.values[id] = placed->gpu;
        continue;
      }
      fault = graph.AddFault(graph.FaultAt(node.site, placed.status()));
    }
    for (const int id : node.outputs) graph.values[id].fault = fault;
  }
  if (placement.nodes.size() == graph.nodes.size()) return placement;
  for (Graph::Output& output : graph.outputs) {
    if (output.fault == kNone) output.fault = graph.values[output.value].fault;
  }
  Ids placed;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    if (graph.FaultAmong(graph.nodes[i].outputs) == kNone) placed.push_back(i);
  }
  graph.KeepNodes(placed);
  return std::nullopt;
}

}  // namespace opmux

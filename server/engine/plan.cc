#include "server/engine/plan.h"

#include <algorithm>

#include "kernels/core/status.h"
#include "server/engine/fusion.h"
#include "server/engine/plan_memory.h"

namespace opmux {
namespace {

template <class T>
using Table = absl::InlinedVector<T, 8>;

uint8_t VariantOf(const Graph::Node& node) {
  for (const AttrDef& attr : node.def().attrs) {
    if (attr.choices.empty()) continue;
    return std::ranges::find(attr.choices, node.attrs().String(attr.name)) - attr.choices.begin();
  }
  return 0;
}

class Planner {
 public:
  Planner(Plan& plan, const Batch& batch, KernelCache& cache, const PlanOptions& options)
      : plan_(plan), graph_(plan.graph), batch_(batch), cache_(cache), options_(options) {}

  absl::Status Run(const Devices& devices) {
    Clusters clusters = Fuse(graph_);
    FindStoredValues(clusters);
    plan_.steps.reserve(clusters.size());
    for (Cluster& cluster : clusters) OPMUX_RETURN_IF_ERROR(AddStep(std::move(cluster)));
    for (Graph::Output& output : graph_.outputs) Route(output, devices);
    const auto place = [](const Plan::Step& step) {
      return std::tuple(step.launch, step.nodes[0], step.outputs[0]);
    };
    if (!std::ranges::is_sorted(plan_.steps, {}, place)) std::ranges::sort(plan_.steps, {}, place);
    PlanMemory(batch_, plan_);
    return absl::OkStatus();
  }

 private:
  struct ValueState {
    int cluster = kNone;  // That produces it.
    bool stored = false;  // It is needed outside that cluster.
    int launch = kNone;   // That produces it.
  };

  void FindStoredValues(const Clusters& clusters) {
    values_.resize(graph_.values.size());
    for (int cluster = 0; cluster < std::ssize(clusters); ++cluster) {
      for (const int node : clusters[cluster]) {
        for (const int id : graph_.nodes[node].inputs) {
          values_[id].stored |= values_[id].cluster != cluster;
        }
        for (const int id : graph_.nodes[node].outputs) {
          values_[id] = {cluster, graph_.values[id].requested};
        }
      }
    }
  }

  // Also gives the step its inputs and outputs.
  Program ProgramOf(Plan::Step& step) const {
    Program program;
    const int cluster = values_[graph_.nodes[step.nodes[0]].outputs[0]].cluster;
    Table<int> numbered;
    const auto number = [&](int id) { return std::ranges::find(numbered, id) - numbered.begin(); };
    for (const int node : step.nodes) {
      for (const int id : graph_.nodes[node].inputs) {
        if (values_[id].cluster == cluster || number(id) < std::ssize(numbered)) continue;
        numbered.push_back(id);
        step.inputs.push_back(id);
        program.inputs.push_back(graph_.values[id].type.dtype);
      }
    }
    for (const int index : step.nodes) {
      const Graph::Node& node = graph_.nodes[index];
      const int result = node.outputs[0];
      Program::Instruction instruction = {.op = &node.def(),
                                          .kernel = node.kernel->element.get(),
                                          .dtype = node.dtype,
                                          .result = graph_.values[result].type.dtype,
                                          .variant = VariantOf(node)};
      instruction.approximate =
          batch_.fast && instruction.kernel->HasApproximation(node.dtype, instruction.variant);
      for (const int id : node.inputs) {
        instruction.operands[instruction.operand_count++] = number(id);
      }
      program.instructions.push_back(instruction);
      if (values_[result].stored) {
        program.outputs.push_back(numbered.size());
        step.outputs.push_back(result);
      }
      numbered.push_back(result);
    }
    return program;
  }

  absl::Status AddStep(Cluster cluster) {
    Plan::Step step = {.nodes = std::move(cluster)};
    const Graph::Node& first = graph_.nodes[step.nodes[0]];
    const bool elementwise = first.kind() == OpKind::kElementwise;
    if (elementwise) {
      const Program program = ProgramOf(step);
      OPMUX_ASSIGN_OR_RETURN(step.kernel, cache_.Get(graph_, step.nodes, &program));
    } else {
      step.inputs = first.inputs;
      step.outputs = first.outputs;
      step.attrs = &first.attrs();
      OPMUX_ASSIGN_OR_RETURN(step.kernel, cache_.Get(graph_, step.nodes, nullptr));
    }
    for (int& id : step.inputs) id = Bring(id, first.gpu, step.nodes[0]);
    Table<TensorRef> refs;
    AppendRefs(graph_, step, [](int) { return nullptr; }, refs);
    const KernelCall call = CallOf(step, refs.data());
    if (call.HasElements()) {
      step.work = first.work;
      step.scratch_bytes = step.kernel->kernel->ScratchBytes(call, first.device->threads());
    }
    const bool small = std::ranges::all_of(
        refs, [this](const TensorRef& ref) { return ref.elements() < options_.small_elements; });
    plan_.ops += static_cast<int>(step.nodes.size());
    plan_.small_tensors &= small;
    Append(std::move(step), options_.share_launches && elementwise && small);
    return absl::OkStatus();
  }

  // A step joins the last launch of its kernel if its inputs are ready by then.
  void Append(Plan::Step step, bool may_share) {
    step.launch = launches_;
    if (may_share) {
      int& open = open_launches_.try_emplace(step.kernel.get(), launches_).first->second;
      const auto ready = [&](int id) { return values_[id].launch < open; };
      if (!std::ranges::all_of(step.inputs, ready)) open = launches_;
      step.launch = open;
    }
    if (step.launch == launches_) ++launches_;
    for (const int id : step.outputs) values_[id].launch = step.launch;
    plan_.steps.push_back(std::move(step));
  }

  // What is kept stays where it is, but an input goes to the device that the batch is bound to.
  void Route(Graph::Output& output, const Devices& devices) {
    if (output.fault != kNone) return;
    absl::StatusOr<Accelerator*> to = nullptr;
    if (output.destination == Destination::kKept) {
      const bool moves = output.value < std::ssize(batch_.inputs) && !batch_.device.empty();
      to = moves ? PlaceBound(batch_.device, devices) : graph_.values[output.value].gpu;
    }
    if (to.ok()) {
      output.value = Bring(output.value, *to, graph_.values[output.value].producer);
      return;
    }
    output.fault = static_cast<int>(graph_.faults.size());
    graph_.faults.push_back(
        {WithContext(to.status(), absl::StrCat("output ", Quote(output.name)))});
  }

  // The value's copy on `gpu`, or on the host; it adds the transfers that this takes.
  int Bring(int id, Accelerator* gpu, int node) {
    Accelerator* from = graph_.values[id].gpu;
    if (from == gpu) return id;
    if (const auto found = copies_.find({id, gpu}); found != copies_.end()) return found->second;
    const int source = gpu == nullptr ? id : Bring(id, nullptr, node);
    const int copy = copies_[{id, gpu}] = static_cast<int>(graph_.values.size());
    const Constant* constant = graph_.values[id].constant;
    graph_.values.push_back({graph_.values[id].type, node, kNone, gpu, constant});
    values_.emplace_back();
    if (constant != nullptr) return copy;  // It is there already, or goes up once for all batches.
    const int64_t bytes = graph_.values[id].type.bytes();
    Plan::Step step = {.kernel = gpu != nullptr ? cache_.GetTransfer(*gpu, Direction::kUpload)
                                                : cache_.GetTransfer(*from, Direction::kDownload),
                       .nodes = {node},
                       .inputs = {source},
                       .outputs = {copy},
                       .work = static_cast<double>(bytes)};
    // A large upload waits until it is needed, which keeps the peak low.
    constexpr int64_t kLargestEarlyUpload = 256 << 10;
    Append(std::move(step), /*may_share=*/gpu == nullptr || bytes <= kLargestEarlyUpload);
    return copy;
  }

  Plan& plan_;
  Graph& graph_;
  const Batch& batch_;
  KernelCache& cache_;
  const PlanOptions& options_;
  Table<ValueState> values_;
  int launches_ = 0;
  absl::flat_hash_map<const PreparedKernel*, int> open_launches_;
  absl::flat_hash_map<std::pair<int, Accelerator*>, int> copies_;
};

absl::Status CheckGpuMemory(const Plan& plan) {
  for (const auto& [gpu, peak, resident] : plan.gpus) {
    const double bytes = peak + resident;
    const auto limit = static_cast<double>(gpu->memory_limit());
    if (bytes <= limit) continue;
    return absl::ResourceExhaustedError(absl::StrCat(
        "the batch needs ", FormatBytes(bytes), " on ", gpu->name(), ", whose budget is ",
        FormatBytes(limit), "; split it, or raise --gpu_memory_budget"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Plan> Plan::Make(const Batch& batch, OpScope scope, const Devices& devices,
                                KernelCache& cache, const PlanOptions& options,
                                const StreamState* stream) {
  const auto make = [&](bool offload) -> absl::StatusOr<Plan> {
    Plan plan;
    OPMUX_ASSIGN_OR_RETURN(plan.graph, Graph::Build(batch, {scope, devices, stream, offload}));
    OPMUX_RETURN_IF_ERROR(Planner(plan, batch, cache, options).Run(devices));
    OPMUX_RETURN_IF_ERROR(CheckGpuMemory(plan));
    return plan;
  };
  absl::StatusOr<Plan> plan = make(/*offload=*/true);
  if (absl::IsResourceExhausted(plan.status())) plan = make(/*offload=*/false);
  if (plan.ok()) plan->scope = std::move(scope);
  return plan;
}

double Plan::PredictSeconds(double detoured_bytes) const {
  constexpr double kSecondsPerCopiedByte = 0.2e-9;
  double seconds = (copied_bytes + detoured_bytes) * kSecondsPerCopiedByte;
  for (const Step& step : steps) seconds += step.kernel->cost.Predict(step.work);
  return seconds;
}

}  // namespace opmux

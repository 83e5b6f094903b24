#include "server/engine/placement.h"

#include "kernels/core/status.h"

namespace opmux {
namespace {

// Work moves when one CPU thread would need eight times as long as a bus of 12 GB/s takes for its
// tensors, and a round trip besides. Of the built-in ops, only products get there.
constexpr double kSecondsPerMovedByte = 8 / 12e9;
constexpr double kRoundTripSeconds = 200e-6;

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

Accelerator* PlaceUnbound(const RegisteredOp& op, const Signature& signature,
                          absl::Span<const Residence> inputs,
                          absl::Span<Accelerator* const> candidates) {
  const auto can_run = [&](const Accelerator* gpu) {
    return gpu->healthy() && op.FindKernel(gpu->kind(), signature.dtype) != nullptr;
  };
  struct Share {
    Accelerator* gpu;
    double bytes;
  };
  absl::InlinedVector<Share, 2> shares;
  double moved = 0;
  for (const Residence& input : inputs) {
    auto share = std::ranges::find(shares, input.gpu, &Share::gpu);
    if (share == shares.end()) share = shares.insert(share, {input.gpu, 0});
    share->bytes += static_cast<double>(input.bytes);
    moved += static_cast<double>(input.bytes);
  }
  Accelerator* holder = std::ranges::max(shares, {}, [](const Share& share) {
                          return std::pair(share.bytes, share.gpu != nullptr);
                        }).gpu;
  if (holder != nullptr && can_run(holder)) return holder;

  for (const TensorType& output : signature.outputs) moved += static_cast<double>(output.bytes());
  const double seconds = signature.work * PriorSeconds(op.def->complexity);
  if (seconds < moved * kSecondsPerMovedByte + kRoundTripSeconds) return nullptr;
  const auto first = std::ranges::find_if(candidates, can_run);
  return first == candidates.end() ? nullptr : *first;
}

}  // namespace opmux

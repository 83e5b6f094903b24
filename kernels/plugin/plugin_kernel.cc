#include "kernels/plugin/plugin_kernel.h"

#include <mutex>

#include "kernels/core/walk.h"
#include "kernels/plugin/view.h"

namespace opmux::plugin {
namespace {

using Function = int (*)(opmux_call*);

class WholeKernel final : public HostKernel {
 public:
  explicit WholeKernel(Function run) : run_(run) {}

  absl::Status Run(const KernelCall& call, RunContext& context) const override {
    std::vector<opmux_tensor> inputs;
    std::vector<opmux_tensor> outputs;
    for (const TensorRef& input : call.inputs) inputs.push_back(View(*input.type, input.data));
    for (const TensorRef& output : call.outputs) outputs.push_back(View(*output.type, output.data));
    const std::vector<opmux_attr> attrs = View(*call.attrs);
    Running running = {{inputs.data(),
                        inputs.size(),
                        outputs.data(),
                        outputs.size(),
                        attrs.data(),
                        attrs.size(),
                        {},
                        ForEachTile},
                       context};
    absl::Status status = Invoke(run_, running);
    if (running.thrown != nullptr) std::rethrow_exception(running.thrown);
    return status;
  }

 private:
  struct Running : opmux_call {
    RunContext& context;
    std::exception_ptr thrown;  // It must not pass through the plugin's frames.
  };

  static int ForEachTile(opmux_call* call, int64_t tiles, void (*body)(void*, int64_t),
                         void* state) {
    auto& running = static_cast<Running&>(*call);
    try {
      if (tiles > 0)
        running.context.ForEachTile(tiles, [&](int64_t tile, Lane) { body(state, tile); });
      return 0;
    } catch (...) {
      running.thrown = std::current_exception();
      return 1;
    }
  }

  Function run_;
};

// Calls the plugin on stretches of the output, with a copy of each input that broadcasts.
class StretchKernel final : public HostKernel {
 public:
  explicit StretchKernel(Function run) : run_(run) {}

  int64_t ScratchBytes(const KernelCall& call, int threads) const override {
    return std::min<int64_t>(threads, Stretches(call)) * LaneBytes(call);
  }

  absl::Status Run(const KernelCall& call, RunContext& context) const override {
    const std::vector<opmux_attr> attrs = View(*call.attrs);
    std::mutex mutex;
    std::pair<int64_t, absl::Status> first_failure = {Stretches(call), {}};  // Guarded by `mutex`.
    context.ForEachTile(Stretches(call), [&](int64_t stretch, Lane lane) {
      absl::Status status =
          RunStretch(call, attrs, stretch * kStretch, call.scratch + lane.index * LaneBytes(call));
      if (status.ok()) return;
      const std::lock_guard lock(mutex);
      if (stretch < first_failure.first) first_failure = {stretch, std::move(status)};
    });
    return first_failure.second;
  }

 private:
  static constexpr int64_t kStretch = 8192;

  static int64_t Stretches(const KernelCall& call) {
    return CeilDiv(call.outputs[0].elements(), kStretch);
  }
  static int64_t CopyBytes(const KernelCall& call) {
    return RoundUp(8 * std::min(kStretch, call.outputs[0].elements()), 64);
  }
  static int64_t LaneBytes(const KernelCall& call) {
    return std::ssize(call.inputs) * CopyBytes(call);
  }

  absl::Status RunStretch(const KernelCall& call, absl::Span<const opmux_attr> attrs, int64_t start,
                          std::byte* copy) const {
    const TensorRef& y = call.outputs[0];
    const int64_t count = std::min(kStretch, y.elements() - start);
    absl::InlinedVector<opmux_tensor, 3> inputs;
    for (const TensorRef& x : call.inputs) {
      const int64_t width = SizeOf(x.dtype());
      const bool dense = x.elements() == y.elements();
      if (!dense) {
        Walk(y.shape(), BroadcastStrides(x.shape(), y.shape()))
            .Gather(copy, x.data, width, start, count);
      }
      inputs.push_back(View({x.dtype(), {count}}, dense ? x.data + start * width : copy));
      copy += CopyBytes(call);
    }
    opmux_tensor output = View({y.dtype(), {count}}, y.data + start * SizeOf(y.dtype()));
    opmux_call stretch = {inputs.data(), inputs.size(), &output, 1, attrs.data(), attrs.size()};
    return Invoke(run_, stretch);
  }

  Function run_;
};

}  // namespace

std::shared_ptr<const Kernel> MakeKernel(Function run, bool elementwise) {
  if (elementwise) return std::make_shared<StretchKernel>(run);
  return std::make_shared<WholeKernel>(run);
}

}  // namespace opmux::plugin

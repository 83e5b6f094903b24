#include "server/engine/plan_memory.h"

#include "server/engine/buffer_pool.h"

namespace opmux {
namespace {

// Follows what the executor will allocate and free on one device.
class Meter {
 public:
  Meter(const Plan& plan, const Accelerator* gpu)
      : plan_(plan), gpu_(gpu), values_(plan.graph.values.size()) {
    for (size_t i = 0; i < plan.steps.size(); ++i) {
      if (i > 0 && plan.steps[i].launch != plan.steps[i - 1].launch) {
        live_ -= std::exchange(freed_, 0);
      }
      Add(plan.steps[i]);
    }
  }

  double peak() const { return peak_; }
  double left() const { return live_ - freed_; }

 private:
  struct Value {
    int owner = kNone;  // The value whose allocation it uses; none for an input or a view of one.
    int users = 0;      // Values that use its allocation and are still needed.
  };

  double Footprint(int64_t bytes, const Accelerator* where) const {
    if (where != gpu_) return 0;
    return static_cast<double>(gpu_ == nullptr ? BufferPool::SizeFor(bytes)
                                               : RoundUp(bytes, Accelerator::kGranule));
  }
  double Footprint(int id) const {
    return Footprint(plan_.graph.values[id].type.bytes(), plan_.graph.values[id].gpu);
  }

  void Add(const Plan::Step& step) {
    const bool view = step.kernel->kind == OpKind::kView;
    for (const int id : step.outputs) {
      const int owner = values_[id].owner = view ? values_[step.inputs[0]].owner : id;
      if (owner != kNone) ++values_[owner].users;
      if (!view) live_ += Footprint(id);
    }
    const double scratch = Footprint(step.scratch_bytes, step.kernel->gpu);
    live_ += scratch;
    freed_ += scratch;
    peak_ = std::max(peak_, live_);
    for (const Ids* ids : {&step.inputs, &step.outputs}) {
      for (const int id : *ids) {
        if (plan_.last_launch[id] != step.launch) continue;
        const int owner = std::exchange(values_[id].owner, kNone);
        if (owner != kNone && --values_[owner].users == 0) freed_ += Footprint(owner);
      }
    }
  }

  const Plan& plan_;
  const Accelerator* gpu_;
  absl::InlinedVector<Value, 8> values_;
  double live_ = 0;
  double freed_ = 0;  // When the launch ends.
  double peak_ = 0;
};

}  // namespace

void MeasureMemory(Plan& plan) {
  plan.last_launch.assign(plan.graph.values.size(), kNone);
  for (const Plan::Step& step : plan.steps) {
    for (const int id : step.inputs) plan.last_launch[id] = step.launch;
    for (const int id : step.outputs) plan.last_launch[id] = step.launch;
    Accelerator* gpu = step.kernel->gpu;
    if (gpu != nullptr && std::ranges::count(plan.gpus, gpu, &Plan::GpuUse::gpu) == 0) {
      plan.gpus.push_back({gpu});
    }
  }
  for (const int id : plan.graph.outputs) plan.last_launch[id] = Plan::kKept;

  const Meter host(plan, nullptr);
  plan.peak_bytes = host.peak();
  plan.result_bytes = host.left();
  for (Plan::GpuUse& use : plan.gpus) use.peak_bytes = Meter(plan, use.gpu).peak();
}

}  // namespace opmux

#include "server/engine/plan_memory.h"

#include "server/engine/buffer_pool.h"

namespace opmux {
namespace {

// Follows what the executor will allocate and free on one device.
class Meter {
 public:
  // `elsewhere` marks the values that are in a client's memory, or counted as kept.
  Meter(const Plan& plan, const Accelerator* gpu, absl::Span<const bool> elsewhere)
      : plan_(plan), gpu_(gpu), elsewhere_(elsewhere), values_(plan.graph.values.size()) {
    for (const int input : plan.snapshots) peak_ = live_ += Footprint(input);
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
    if (gpu_ == nullptr && elsewhere_[id]) return 0;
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
  absl::Span<const bool> elsewhere_;
  absl::InlinedVector<Value, 8> values_;
  double live_ = 0;
  double freed_ = 0;  // When the launch ends.
  double peak_ = 0;
};

template <class T>
using Table = absl::InlinedVector<T, 8>;

// Whose memory a value has, and which step writes that.
struct Origin {
  int root;
  int step = kNone;
};

Table<Origin> FindOrigins(const Plan& plan) {
  Table<Origin> origins(plan.graph.values.size());
  for (int id = 0; id < std::ssize(origins); ++id) origins[id] = {id};
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const Plan::Step& step = plan.steps[i];
    for (const int id : step.outputs) {
      origins[id] = step.kernel->kind == OpKind::kView ? origins[step.inputs[0]] : Origin{id, i};
    }
  }
  return origins;
}

// Returns Meter's `elsewhere`.
Table<bool> PlanDeliveries(const Batch& batch, const Table<Origin>& origins, Plan& plan) {
  const Graph& graph = plan.graph;
  const auto bytes_of = [&](int id) { return static_cast<double>(graph.values[id].type.bytes()); };
  Table<int> wanted(graph.values.size());
  for (const Graph::Output& output : graph.outputs) {
    const int root = plan.deliveries.emplace_back(Plan::Delivery{origins[output.value].root}).root;
    if (output.fault != kNone || wanted[root]++ > 0) continue;
    if (root < std::ssize(batch.inputs) && batch.inputs[root].shared) {
      plan.snapshots.push_back(root);
      plan.copied_bytes += bytes_of(root);
    }
  }
  Table<bool> elsewhere(graph.values.size());
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Graph::Output& output = graph.outputs[i];
    Plan::Delivery& delivery = plan.deliveries[i];
    if (output.fault != kNone || output.destination == Destination::kReply) continue;
    if (output.destination == Destination::kShared) {
      if (wanted[delivery.root] == 1) delivery.step = origins[delivery.root].step;
      if (delivery.step == kNone) plan.copied_bytes += bytes_of(delivery.root);
    }
    elsewhere[delivery.root] |= output.destination == Destination::kKept || delivery.step != kNone;
  }
  return elsewhere;
}

void FindReadings(const Batch& batch, const Table<Origin>& origins, Plan& plan) {
  if (std::ranges::count(batch.outputs, Destination::kShared, &Batch::Output::destination) == 0)
    return;
  plan.readings.resize(batch.inputs.size());
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const Plan::Step& step = plan.steps[i];
    for (const int id : step.inputs) {
      const int root = origins[id].root;
      if (root >= std::ssize(plan.readings) || step.kernel->kind == OpKind::kView) continue;
      Plan::Reading& reading = plan.readings[root];
      const bool alone = reading.launch < step.launch || reading.sole_step == i;
      reading = {step.launch, alone ? i : kNone};
    }
  }
  for (const int input : plan.snapshots) plan.readings[input] = {};
}

Plan::GpuUse& UseOf(Plan& plan, Accelerator* gpu) {
  const auto found = std::ranges::find(plan.gpus, gpu, &Plan::GpuUse::gpu);
  return found != plan.gpus.end() ? *found : plan.gpus.emplace_back(Plan::GpuUse{gpu});
}

}  // namespace

void PlanMemory(const Batch& batch, Plan& plan) {
  plan.last_launch.assign(plan.graph.values.size(), kNone);
  for (const Plan::Step& step : plan.steps) {
    for (const int id : step.inputs) plan.last_launch[id] = step.launch;
    for (const int id : step.outputs) plan.last_launch[id] = step.launch;
    if (step.kernel->gpu != nullptr) UseOf(plan, step.kernel->gpu);
  }
  for (const Graph::Output& output : plan.graph.outputs) {
    if (output.fault == kNone) plan.last_launch[output.value] = Plan::kKept;
  }
  for (const Graph::Value& value : plan.graph.values) {
    const bool resident = value.constant != nullptr || value.kept != kNone;
    if (!resident || value.gpu == nullptr || value.fault != kNone) continue;
    UseOf(plan, value.gpu).resident_bytes += static_cast<double>(value.type.bytes());
  }

  const Table<Origin> origins = FindOrigins(plan);
  const Table<bool> elsewhere = PlanDeliveries(batch, origins, plan);
  FindReadings(batch, origins, plan);
  const Meter host(plan, nullptr, elsewhere);
  plan.peak_bytes = host.peak();
  plan.result_bytes = host.left();
  for (Plan::GpuUse& use : plan.gpus) use.peak_bytes = Meter(plan, use.gpu, elsewhere).peak();
}

}  // namespace opmux

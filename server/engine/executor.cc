#include "server/engine/executor.h"

#include <algorithm>

namespace opmux {
namespace {

// Below this much work, waking another thread costs more than it saves.
constexpr double kWorthSplittingSeconds = 15e-6;

const PreparedKernel* NextKernel(const Execution* execution) {
  return execution->NextLaunch().front().kernel.get();
}

// Counts one launch under each of its ops. A fused op is charged for the tensors that it was the
// first to read and those that it wrote, and for time by its predicted share.
class LaunchTally {
 public:
  explicit LaunchTally(const PreparedKernel& kernel)
      : kernel_(kernel), bytes_(kernel.parts.size()) {}

  void Add(const LaunchMember& member) {
    ++executions_[static_cast<size_t>(member.strategy)];
    const KernelCall& call = member.call;
    elements_ += call.outputs[0].elements();
    if (kernel_.kind() == OpKind::kView) return;
    const bool fused = kernel_.parts.size() > 1;
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      bytes_[fused ? kernel_.readers[i] : 0] += call.inputs[i].type->bytes();
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      bytes_[fused ? kernel_.writers[i] : 0] += call.outputs[i].type->bytes();
    }
  }

  void Publish(double seconds, double predicted_seconds) const {
    int64_t moved = 0;
    for (size_t i = 0; i < kernel_.parts.size(); ++i) {
      const PreparedKernel::Part& part = kernel_.parts[i];
      metrics::OpCounters& counters = *part.counters;
      for (size_t strategy = 0; strategy < executions_.size(); ++strategy) {
        if (executions_[strategy] == 0) continue;
        counters.executions[strategy].Add(executions_[strategy]);
        if (part.approximate) counters.approximations.Add(executions_[strategy]);
      }
      const auto nanoseconds = static_cast<uint64_t>(seconds * part.share * 1e9);
      counters.nanoseconds.Add(nanoseconds);
      if (part.approximable && !part.approximate)
        counters.approximable_nanoseconds.Add(nanoseconds);
      counters.elements.Add(elements_);
      counters.bytes.Add(bytes_[i]);
      moved += bytes_[i];
      if (elements_ == 0) continue;
      counters.predicted_seconds_per_element.store(
          predicted_seconds * part.share / static_cast<double>(elements_),
          std::memory_order_relaxed);
    }
    if (moved > 0 && seconds > 0) kernel_.throughput->Observe(static_cast<double>(moved) / seconds);
  }

 private:
  const PreparedKernel& kernel_;
  std::array<uint64_t, kStrategyNames.size()> executions_ = {};
  int64_t elements_ = 0;
  absl::InlinedVector<int64_t, 8> bytes_;
};

}  // namespace

void Executor::Run(absl::Span<Execution> executions) const {
  absl::InlinedVector<Execution*, 8> active;
  for (Execution& execution : executions) active.push_back(&execution);
  while (true) {
    active.erase(std::ranges::remove_if(active, &Execution::done).begin(), active.end());
    if (active.empty()) return;
    std::ranges::sort(active, {}, NextKernel);
    for (size_t begin = 0, end = 0; begin < active.size(); begin = end) {
      const PreparedKernel* kernel = NextKernel(active[end++]);
      while (kernel->kind() == OpKind::kElementwise && end < active.size() &&
             NextKernel(active[end]) == kernel) {
        ++end;
      }
      RunLaunch({&active[begin], end - begin});
    }
  }
}

void Executor::RunLaunch(absl::Span<Execution* const> executions) const {
  struct Entry {
    Execution* execution;
    const Plan::Step* step;
    Buffer scratch;
    double predicted;
  };
  const PreparedKernel& kernel = *NextKernel(executions[0]);
  absl::InlinedVector<Entry, 1> entries;
  absl::InlinedVector<TensorRef, 8> refs;
  double predicted = 0;
  const Time now = Clock::now();
  for (Execution* execution : executions) {
    execution->Abort(execution->cancellation().Check(now));
    for (const Plan::Step& step : execution->NextLaunch()) {
      if (execution->done() || !execution->Prepare(step, pool_)) continue;
      Buffer scratch = execution->Allocate(step.scratch_bytes, pool_);
      if (execution->done()) continue;
      entries.push_back({execution, &step, std::move(scratch), kernel.cost.Predict(step.work)});
      predicted += entries.back().predicted;
      AppendRefs(execution->plan().graph, step, [&](int id) { return execution->data(id); }, refs);
    }
  }

  if (!entries.empty()) {
    absl::InlinedVector<LaunchMember, 1> members(entries.size());
    const TensorRef* next = refs.data();
    for (size_t i = 0; i < entries.size(); ++i) {
      members[i].call = CallOf(*entries[i].step, next);
      members[i].call.scratch = entries[i].scratch.get();
      members[i].cancellation = &entries[i].execution->cancellation();
      next = members[i].call.outputs.end();
    }
    const bool parallel =
        predicted >= kWorthSplittingSeconds && (members.size() == 1 || parallel_groups_);
    const LaunchTime time = kernel.device->Run(
        {kernel.kernel.get(), kernel.backend, absl::MakeSpan(members), parallel});

    LaunchTally tally(kernel);
    for (size_t i = 0; i < entries.size(); ++i) {
      const double share = entries[i].predicted / predicted;
      entries[i].execution->Record(*entries[i].step, members[i], ToSeconds(time.elapsed) * share);
      if (!members[i].status.ok()) continue;
      tally.Add(members[i]);
      kernel.cost.Observe(entries[i].step->work, ToSeconds(time.busy) * share);
    }
    tally.Publish(ToSeconds(time.elapsed), predicted);
    if (entries.size() > 1) counters_[metrics::Event::kLaunchSaved].Add(entries.size() - 1);
  }
  for (Execution* execution : executions) execution->FinishLaunch();
}

}  // namespace opmux

#include "server/execute/shared_launch.h"

namespace opmux {
namespace {

// Below this much work, waking another thread costs more than it saves.
constexpr double kWorthSplittingSeconds = 15e-6;

// Helpers stay awake in a run of steps: those of a model, or any that follow each other closely.
constexpr double kWorthSplittingInARunSeconds = 4e-6;
constexpr Duration kLongestGapInARun = std::chrono::microseconds(5);
thread_local Time end_of_last_sizeable_step;

bool IsWorthSplitting(double seconds, bool in_model) {
  if (seconds < kWorthSplittingInARunSeconds) return false;
  return seconds >= kWorthSplittingSeconds || in_model ||
         Clock::now() - end_of_last_sizeable_step < kLongestGapInARun;
}

// Counts one launch under each of its ops. A fused op is charged for the tensors that it was the
// first to read and those that it wrote, and for time by its predicted share.
class LaunchTally {
 public:
  explicit LaunchTally(const PreparedKernel& kernel)
      : kernel_(kernel), bytes_(kernel.parts.size()) {}

  void Add(const Plan& plan, const Plan::Step& step, Strategy strategy) {
    ++executions_[static_cast<size_t>(strategy)];
    elements_ += plan.values[step.outputs[0]].type->elements();
    if (kernel_.kind == OpKind::kView) return;
    const bool fused = kernel_.parts.size() > 1;
    for (size_t i = 0; const int id : step.inputs) {
      bytes_[fused ? kernel_.readers[i++] : 0] += plan.values[id].bytes;
    }
    for (size_t i = 0; const int id : step.outputs) {
      bytes_[fused ? kernel_.writers[i++] : 0] += plan.values[id].bytes;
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

SharedLaunch::SharedLaunch(absl::Span<Execution* const> executions)
    : kernel_(executions[0]->NextKernel()) {
  const Time now = Clock::now();
  for (Execution* execution : executions) {
    execution->Abort(execution->cancellation().Check(now));
    if (execution->done()) continue;
    const absl::Span<const Plan::Step> steps = execution->NextSteps();
    if (entries_.empty()) entries_.reserve(steps.size());
    for (const Plan::Step& step : steps) entries_.push_back({execution, &step});
  }
}

// A failed value gets a buffer too, since a fused step may read it to compute its other outputs.
void SharedLaunch::Allocate(BufferPool& pool, absl::FunctionRef<void()> make_room) {
  const bool view = kernel_.kind == OpKind::kView;
  if (!view && kernel_.gpu != nullptr && kernel_.transfer != Direction::kDownload) {
    return AllocateOnGpu(make_room);
  }
  for (Entry& entry : entries_) {
    Execution& execution = *entry.execution;
    for (const int id : entry.step->outputs) {
      Buffer& buffer = execution.buffer(id);
      if (view) buffer = execution.buffer(entry.step->inputs[0]);
      if (buffer == nullptr) buffer = execution.Allocate(execution.plan().values[id].bytes, pool);
    }
    entry.scratch = execution.ScratchOf(*entry.step);
    if (entry.scratch != nullptr || entry.step->scratch_bytes == 0) continue;
    entry.scratch =
        scratch_.emplace_back(execution.Allocate(entry.step->scratch_bytes, pool)).get();
  }
}

// The buffers lie side by side, so that they travel in one copy. Failing that, they are allocated
// one by one, so that only the batches that find no room fail.
void SharedLaunch::AllocateOnGpu(absl::FunctionRef<void()> make_room) {
  std::vector<int64_t> sizes;
  std::vector<std::pair<Execution*, Buffer*>> owners;
  scratch_.resize(entries_.size());
  for (Buffer* scratch = scratch_.data(); const Entry& entry : entries_) {
    Buffer* own_scratch = scratch++;
    for (const int id : entry.step->outputs) {
      sizes.push_back(entry.execution->plan().values[id].bytes);
      owners.emplace_back(entry.execution, &entry.execution->buffer(id));
    }
    if (entry.step->scratch_bytes == 0) continue;
    sizes.push_back(entry.step->scratch_bytes);
    owners.emplace_back(entry.execution, own_scratch);
  }
  std::vector<Buffer> buffers(sizes.size());
  const bool together = kernel_.gpu->Allocate(sizes, absl::MakeSpan(buffers)).ok();
  if (!together) make_room();
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto [execution, buffer] = owners[i];
    if (!together && !execution->done()) {
      execution->Abort(kernel_.gpu->Allocate({sizes[i]}, {&buffers[i], 1}));
    }
    *buffer = std::move(buffers[i]);
  }
  for (size_t i = 0; i < entries_.size(); ++i) entries_[i].scratch = scratch_[i].get();
}

Launch* SharedLaunch::Build(bool parallel_groups) {
  const auto needless = [](const Entry& entry) {
    return entry.execution->done() || !entry.execution->PassFaultsOn(*entry.step);
  };
  entries_.erase(std::ranges::remove_if(entries_, needless).begin(), entries_.end());
  if (entries_.empty()) return nullptr;
  // Steps share a launch only if their kernel has a fixed number of tensors.
  const size_t tensors = entries_[0].step->inputs.size() + entries_[0].step->outputs.size();
  refs_.resize(entries_.size() * tensors);
  members_.resize(entries_.size());
  CostModel::Predictor predict(kernel_.cost);
  for (size_t i = 0; i < entries_.size(); ++i) {
    auto& [execution, step, scratch, predicted] = entries_[i];
    predicted_ += predicted = predict(step->work);
    const auto data = [&own = *execution](int id) { return own.buffer(id).get(); };
    LaunchMember& member = members_[i];
    member.call = CallOf(execution->plan(), *step, data, &refs_[i * tensors]);
    member.call.scratch = scratch;
    member.call.packed = execution->PackedOf(*step);
    member.call.fast = execution->fast();
    member.cancellation = &execution->cancellation();
  }
  const bool worth_splitting =
      IsWorthSplitting(predicted_, entries_[0].execution->plan().graph.has_models);
  launch_ = {kernel_.kernel.get(), kernel_.backend, absl::MakeSpan(members_),
             worth_splitting && (members_.size() == 1 || parallel_groups)};
  return &launch_;
}

void SharedLaunch::Report(metrics::Counters& counters) {
  if (members_.empty()) return;
  if (predicted_ >= kWorthSplittingInARunSeconds) end_of_last_sizeable_step = Clock::now();
  const double elapsed = ToSeconds(launch_.time.elapsed);
  LaunchTally tally(kernel_);
  double observed = -1;  // Like steps of one launch make one measurement.
  for (size_t i = 0; i < entries_.size(); ++i) {
    const double share = entries_[i].predicted / predicted_;
    entries_[i].execution->Record(*entries_[i].step, members_[i], elapsed * share);
    entries_[i].execution->AddBusy(ToSeconds(launch_.time.busy) * share);
    if (!members_[i].status.ok()) continue;
    tally.Add(entries_[i].execution->plan(), *entries_[i].step, members_[i].strategy);
    if (const double work = entries_[i].step->work; work != std::exchange(observed, work)) {
      kernel_.cost.Observe(work, ToSeconds(launch_.time.busy) * share);
    }
  }
  tally.Publish(elapsed, predicted_);
  if (entries_.size() > 1 && !kernel_.transfer) {
    counters[metrics::Event::kLaunchSaved].Add(entries_.size() - 1);
  }
}

}  // namespace opmux

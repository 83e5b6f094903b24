#include "absl/strings/str_format.h"
#include "server/metrics/stats.h"

namespace opmux::metrics {
namespace {

using Advice = std::vector<std::string>;

// Fewer samples than this say nothing about a workload.
constexpr uint64_t kEnough = 100;

double KernelSeconds(const Stats& stats) {
  double seconds = 0;
  for (const OpUse& use : stats.ops) seconds += use.seconds;
  return seconds;
}

void AdviseOnCapacity(const Stats& stats, Advice& advice) {
  if (stats[Event::kMemoryRefusal] > 0) {
    advice.push_back(absl::StrFormat(
        "%d batches were refused for lack of memory: raise --memory_budget, or split them.",
        stats[Event::kMemoryRefusal]));
  }
  if (stats[Event::kQueueRefusal] > 0) {
    advice.push_back(absl::StrFormat(
        "%d batches found the queue full: keep fewer calls in flight, or raise --max_queued.",
        stats[Event::kQueueRefusal]));
  }
  const double queue_seconds = Ratio(stats[Event::kQueueNanosecond], 1e9);
  for (const Gauges::Device& device : stats.gauges.devices) {
    if (device.utilization < 0.8 || queue_seconds < KernelSeconds(stats)) continue;
    advice.push_back(absl::StrFormat(
        "%s is %.0f%% busy and batches wait longer than they run: raise --threads, or give urgent "
        "ones a priority.",
        device.name, 100 * device.utilization));
  }
}

void AdviseOnBatcher(const Stats& stats, Advice& advice) {
  if (stats.groups() < kEnough) return;
  const double timed_out = Ratio(stats[Flush::kWindow], stats.groups());
  if (timed_out > 0.5 && Ratio(stats[Event::kLaunchSaved], stats.groups()) < 1) {
    advice.push_back(absl::StrFormat(
        "%.0f%% of groups waited out the window and saved less than a launch each: use "
        "--batch_adaptive, lower --batch_window, or set flush.",
        100 * timed_out));
  }
  const double full = Ratio(stats[Flush::kFull], stats.groups());
  if (full > 0.8) {
    advice.push_back(absl::StrFormat(
        "%.0f%% of groups filled before their window ended: raise --batch_max_size, or for "
        "stacks --batch_max_rows.",
        100 * full));
  }
}

void AdviseOnRequests(const Stats& stats, Advice& advice) {
  const uint64_t batches = stats[Event::kBatchRun];
  const double ops = Ratio(stats[Event::kBatchedOp] + stats[Event::kUnbatchedOp], batches);
  const double seconds = Ratio(KernelSeconds(stats), batches);
  if (batches >= kEnough && ops < 4 && seconds < 20e-6) {
    advice.push_back(absl::StrFormat(
        "A call carries %.1f ops that take %.1f us, far less than the call itself: put more ops in "
        "each ExecuteBatch.",
        ops, seconds * 1e6));
  }
  const uint64_t misses = stats[Event::kCacheMiss];
  if (misses >= kEnough && misses > stats[Event::kCacheHit]) {
    advice.push_back(absl::StrFormat(
        "%d steps needed a new kernel, more than found one: send the same chains of ops each time, "
        "and vary their inputs.",
        misses));
  }
  if (const double elements = Ratio(stats[Event::kReadableElement], batches); elements > 10000) {
    advice.push_back(absl::StrFormat(
        "Replies spell out %.0f elements on average: leave readable off and take data.", elements));
  }
}

void AdviseOnKernels(const Stats& stats, Advice& advice) {
  uint64_t scalar = 0;
  for (const OpUse& use : stats.ops) {
    scalar += use.strategies[static_cast<size_t>(Strategy::kScalar)] +
              use.strategies[static_cast<size_t>(Strategy::kParallel)];
    const double share = Ratio(use.approximable_seconds, KernelSeconds(stats));
    if (share < 0.3 || use.approximable_seconds < 0.01) continue;
    advice.push_back(absl::StrFormat(
        "Exact %s takes %.0f%% of kernel time: set ACCURACY_FAST if 3 digits are enough.", use.op,
        100 * share));
  }
  if (scalar >= kEnough) {
    advice.push_back(absl::StrFormat("%d ops ran without SIMD: use --cpu_target=auto.", scalar));
  }
}

}  // namespace

std::vector<std::string> Recommend(const Stats& stats) {
  Advice advice;
  for (const auto advise : {AdviseOnCapacity, AdviseOnBatcher, AdviseOnRequests, AdviseOnKernels}) {
    advise(stats, advice);
  }
  return advice;
}

}  // namespace opmux::metrics

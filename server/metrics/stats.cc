#include "server/metrics/stats.h"

#include <algorithm>
#include <numeric>

namespace opmux::metrics {

Stats Stats::Read(const Counters& counters, Gauges gauges) {
  Stats stats;
  stats.gauges = std::move(gauges);
  for (size_t i = 0; i < stats.events.size(); ++i) {
    stats.events[i] = counters[static_cast<Event>(i)].recent();
  }
  for (size_t i = 0; i < stats.flushes.size(); ++i) {
    stats.flushes[i] = counters[static_cast<Flush>(i)].recent();
  }
  counters.ForEachOp([&](const std::string& op, const std::string&, const OpCounters& counted) {
    if (stats.ops.empty() || stats.ops.back().op != op) stats.ops.push_back({op});
    OpUse& use = stats.ops.back();
    for (size_t i = 0; i < use.strategies.size(); ++i) {
      const uint64_t executions = counted.executions[i].recent();
      use.strategies[i] += executions;
      use.executions += executions;
    }
    use.elements += counted.elements.recent();
    use.bytes += counted.bytes.recent();
    use.approximations += counted.approximations.recent();
    use.seconds += Ratio(counted.nanoseconds.recent(), 1e9);
    use.approximable_seconds += Ratio(counted.approximable_nanoseconds.recent(), 1e9);
    use.predicted_seconds_per_element =
        std::max(use.predicted_seconds_per_element, counted.predicted_seconds_per_element.load());
  });
  std::erase_if(stats.ops, [](const OpUse& use) { return use.executions == 0; });
  std::ranges::sort(stats.ops, std::greater(), &OpUse::seconds);
  counters.ForEachModel([&](const std::string& name, const ModelCounters& model) {
    if (model.runs.recent() == 0) return;
    stats.models.push_back({name, model.calls.recent(), model.rows.recent(), model.runs.recent(),
                            Ratio(model.queue_nanoseconds.recent(), 1e9),
                            Ratio(model.run_nanoseconds.recent(), 1e9)});
  });
  std::ranges::sort(stats.models, std::greater(), &ModelUse::run_seconds);
  return stats;
}

uint64_t Stats::groups() const { return std::reduce(flushes.begin(), flushes.end()); }

double Stats::mean_group_size() const { return Ratio((*this)[Event::kBatchedOp], groups()); }

double Stats::batcher_efficiency() const {
  const uint64_t batched = (*this)[Event::kBatchedOp];
  return Ratio(batched, batched + (*this)[Event::kUnbatchedOp]);
}

}  // namespace opmux::metrics

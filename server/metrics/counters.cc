#include "server/metrics/counters.h"

#include <algorithm>

namespace opmux::metrics {

Histogram::Histogram(double first, double factor, int bounds) : counts_(bounds + 1) {
  bounds_.push_back(first);
  while (std::ssize(bounds_) < bounds) bounds_.push_back(bounds_.back() * factor);
}

void Histogram::Observe(double value) {
  counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()].fetch_add(
      1, std::memory_order_relaxed);
  sum_.fetch_add(value, std::memory_order_relaxed);
}

OpCounters& Counters::Op(const std::string& op, const std::string& device) {
  const std::lock_guard lock(mutex_);
  return ops_[{op, device}];
}

Histogram& Counters::Throughput(const std::string& category) {
  const std::lock_guard lock(mutex_);
  return throughput_.try_emplace(category, 1e7, 4, 10).first->second;
}

ModelCounters& Counters::Model(const std::string& name) {
  const std::lock_guard lock(mutex_);
  return models_[models_.size() < kMostModels || models_.contains(name) ? name : "other"];
}

void Counters::ForEachModel(
    absl::FunctionRef<void(const std::string&, const ModelCounters&)> visit) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, counters] : models_) visit(name, counters);
}

void Counters::ForEachOp(
    absl::FunctionRef<void(const std::string&, const std::string&, const OpCounters&)> visit)
    const {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, counters] : ops_) visit(key.first, key.second, counters);
}

void Counters::ForEachThroughput(
    absl::FunctionRef<void(const std::string&, const Histogram&)> visit) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [category, histogram] : throughput_) visit(category, histogram);
}

void Counters::Reset() {
  for (Counter& counter : events_) counter.Reset();
  for (Counter& counter : flushes_) counter.Reset();
  const std::lock_guard lock(mutex_);
  for (auto& [name, model] : models_) {
    for (Counter* counter : {&model.calls, &model.rows, &model.runs, &model.queue_nanoseconds,
                             &model.run_nanoseconds}) {
      counter->Reset();
    }
  }
  for (auto& [key, op] : ops_) {
    for (Counter& counter : op.executions) counter.Reset();
    for (Counter* counter : {&op.elements, &op.bytes, &op.nanoseconds, &op.approximations,
                             &op.approximable_nanoseconds}) {
      counter->Reset();
    }
  }
}

}  // namespace opmux::metrics

// What GetStats reports: the counters since the last reset, and the advice that follows from them.
#pragma once

#include <string>
#include <vector>

#include "server/metrics/counters.h"

namespace opmux::metrics {

struct OpUse {
  std::string op;
  uint64_t executions = 0;
  uint64_t elements = 0;
  uint64_t bytes = 0;
  uint64_t approximations = 0;
  double seconds = 0;
  double approximable_seconds = 0;
  double predicted_seconds_per_element = 0;
  std::array<uint64_t, kStrategyNames.size()> strategies = {};
};

struct ModelUse {
  std::string name;
  uint64_t calls = 0;
  uint64_t rows = 0;
  uint64_t runs = 0;
  double queue_seconds = 0;
  double run_seconds = 0;
};

struct Stats {
  static Stats Read(const Counters& counters, Gauges gauges);

  uint64_t operator[](Event event) const { return events[static_cast<size_t>(event)]; }
  uint64_t operator[](Flush reason) const { return flushes[static_cast<size_t>(reason)]; }
  uint64_t groups() const;
  double mean_group_size() const;
  double batcher_efficiency() const;

  std::array<uint64_t, static_cast<size_t>(Event::kCount)> events = {};
  std::array<uint64_t, kFlushNames.size()> flushes = {};
  std::vector<OpUse> ops;        // Those that ran, over all devices; most seconds first.
  std::vector<ModelUse> models;  // Those that ran; most seconds first.
  Gauges gauges;
};

// 0 when `whole` is.
template <class A, class B>
double Ratio(A part, B whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

// Each gives its evidence, and names a flag or a change for the caller.
std::vector<std::string> Recommend(const Stats& stats);

}  // namespace opmux::metrics

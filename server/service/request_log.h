// Counts each call that ends, and logs the slow and the failed ones at a bounded rate. Thread-safe.
#pragma once

#include <mutex>

#include "server/engine/request.h"

namespace opmux::service {

struct EndedCall {
  metrics::Method method;
  const metrics::Client& client;
  const absl::Status& status;
  const absl::Status& result;  // The first that failed in a batch that was answered.
  Duration time = {};
  const RunFacts* run = nullptr;  // Null unless it ran.
};

class RequestLog {
 public:
  // Slow and failed calls each get this many, so that a flood of refusals hides no slow call.
  static constexpr int kLinesPerSecond = 5;

  RequestLog(metrics::Counters& counters, Duration slow) : counters_(counters), slow_(slow) {}

  void Record(const EndedCall& call);

 private:
  struct Allowance {
    Time second;
    int lines = 0;
    int64_t skipped = 0;
  };

  metrics::Counters& counters_;
  const Duration slow_;

  std::mutex mutex_;
  std::array<Allowance, 2> allowances_;  // For slow calls, and failed ones. Guarded by mutex_.
};

}  // namespace opmux::service

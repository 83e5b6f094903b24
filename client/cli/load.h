// Makes calls for a fixed time, at a fixed concurrency or a fixed rate, and tallies them.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "client/cli/histogram.h"

namespace opmux::cli {

struct LoadPlan {
  std::chrono::nanoseconds duration;

  // Without a rate, each of these calls is followed at once by another. With one, it is a bound.
  int in_flight = 1;

  // Calls a second, or 0. A call's latency then counts from when it was due, so that a stall shows
  // in every call that it held up, and not just in those that were in flight.
  double rate = 0;
};

struct LoadTally {
  struct Failures {
    int64_t count = 0;
    std::string first_message;
  };

  int64_t failed() const;

  double seconds = 0;
  Histogram latency;  // Of the calls that succeeded.
  std::map<absl::StatusCode, Failures> failures;
  int64_t unsent = 0;  // Calls that were due, but still held up when the time ran out.
};

// Starts a call. It later passes the outcome to its argument, from another thread.
using StartCall = std::function<void(std::function<void(const absl::Status&)>)>;

// Returns when the time is up and every call has ended. `progress` is called a few times a second.
LoadTally RunLoad(const LoadPlan& plan, const StartCall& start,
                  const std::function<void(const LoadTally&)>& progress);

}  // namespace opmux::cli

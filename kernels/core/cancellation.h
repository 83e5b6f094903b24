// Time as opmux counts it, and the signal that a request's caller no longer waits.
#pragma once

#include <atomic>
#include <chrono>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace opmux {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline double ToSeconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// Thread-safe, once the deadline has been set.
class Cancellation {
 public:
  Cancellation() = default;

  // For work that several callers share. It stops when none of them waits. They outlive it.
  explicit Cancellation(absl::Span<const Cancellation* const> callers) : callers_(callers) {}

  Time deadline() const { return deadline_; }
  void set_deadline(Time deadline) { deadline_ = deadline; }
  void Cancel() { cancelled_.store(true, std::memory_order_relaxed); }

  // Not OK once the work should stop, and never OK again.
  absl::Status Check(Time now) const {
    if (now >= deadline_) return absl::DeadlineExceededError("the deadline passed");
    if (cancelled_.load(std::memory_order_relaxed)) {
      return absl::CancelledError("the caller cancelled");
    }
    for (const Cancellation* caller : callers_) {
      if (caller->Check(now).ok()) return absl::OkStatus();
    }
    return callers_.empty() ? absl::OkStatus() : absl::CancelledError("no caller waits");
  }

 private:
  absl::Span<const Cancellation* const> callers_;
  Time deadline_ = Time::max();
  std::atomic<bool> cancelled_ = false;
};

}  // namespace opmux

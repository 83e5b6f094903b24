// Whether the requests that are arriving over gRPC, on all network threads, have taken resident
// memory too far above the budget. Thread-safe.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "kernels/core/cancellation.h"

namespace opmux::rpc {

class Crowding {
 public:
  struct Limits {
    // How far resident memory may be above the budget before requests are refused.
    int64_t slack() const { return std::max<int64_t>(budget / 4, 96 << 20); }

    int64_t budget;
    int64_t max_message;
  };

  struct Reading {
    int64_t resident;
    bool crowded;
    bool overcrowded;  // By twice the slack.
    bool near_quota;   // Soon gRPC itself will cancel calls, of any client.
  };

  // The right to go on while it is crowded. It points to its holder.
  using Lead = std::shared_ptr<const void* const>;

  // `release` gives idle memory back to the system.
  Crowding(Limits limits, std::function<int64_t()> resident, std::function<void()> release)
      : limits_(limits), resident_(std::move(resident)), release_(std::move(release)) {}

  const Limits& limits() const { return limits_; }
  int64_t resident() const { return resident_(); }

  // To be called often while requests are slow to arrive, and only then.
  Reading Measure(Time now);

  // Null while another holder has it.
  Lead TakeLead(const void* holder);

 private:
  const Limits limits_;
  const std::function<int64_t()> resident_;
  const std::function<void()> release_;

  std::mutex mutex_;  // Guards the rest.
  Time last_measured_ = Time::min();
  Time crowded_until_ = Time::min();
  int64_t ceiling_ = 0;
  std::weak_ptr<const void* const> lead_;
};

}  // namespace opmux::rpc

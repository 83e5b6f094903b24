// Bounds the memory of the large requests that are still arriving, which the memory budget has not
// seen yet. Thread-safe.
#pragma once

#include <atomic>
#include <memory>

#include "kernels/core/cancellation.h"

namespace opmux::service {

class Arrivals {
  struct GiveBack {
    void operator()(Arrivals* arrivals) const { arrivals->free_ += bytes; }
    int64_t bytes;
  };

 public:
  using Share = std::unique_ptr<Arrivals, GiveBack>;

  explicit Arrivals(int64_t bytes) : free_(bytes) {}

  // Null if there is no room now.
  Share Take(int64_t bytes) {
    for (int64_t free = free_; free >= bytes;) {
      if (free_.compare_exchange_weak(free, free - bytes)) return {this, {bytes}};
    }
    last_refusal_ = Clock::now();
    return {nullptr, {0}};
  }

  // Whether a request must give up its share. While others wait for room, it gets a second, and
  // another for each 16 MiB that it has sent, and it may not pause for longer than a second.
  bool Outstayed(Time now, Time taken, Time advanced, uint64_t received) const {
    if (now >= last_refusal_.load() + std::chrono::milliseconds(100)) return false;
    return ToSeconds(now - taken) > 1 + static_cast<double>(received) / (16 << 20) ||
           now - advanced > std::chrono::seconds(1);
  }

 private:
  std::atomic<int64_t> free_;
  std::atomic<Time> last_refusal_ = Time::min();
};

}  // namespace opmux::service

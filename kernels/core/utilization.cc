#include "kernels/core/utilization.h"

#include <algorithm>

namespace opmux {

void UtilizationMeter::Add(Time now, Duration busy) {
  const uint64_t second = (now - start_) / std::chrono::seconds(1);
  const uint64_t stamp = second << kBusyBits;
  std::atomic<uint64_t>& slot = slots_[second % kWindowSeconds];
  uint64_t seen = slot.load(std::memory_order_relaxed);
  uint64_t next = 0;
  do {
    const bool current = (seen ^ stamp) >> kBusyBits == 0;
    next = (current ? seen : stamp) + std::chrono::nanoseconds(busy).count();
  } while (!slot.compare_exchange_weak(seen, next, std::memory_order_relaxed));
}

double UtilizationMeter::Load(Time now) const {
  const int64_t last = (now - start_) / std::chrono::seconds(1);
  const int64_t first = std::max<int64_t>(last - kWindowSeconds + 1, 0);
  uint64_t nanoseconds = 0;
  for (int64_t second = first; second <= last; ++second) {
    const uint64_t counted = slots_[second % kWindowSeconds].load(std::memory_order_relaxed) ^
                             (static_cast<uint64_t>(second) << kBusyBits);
    if (counted >> kBusyBits == 0) nanoseconds += counted;
  }
  const double elapsed = ToSeconds(now - start_ - std::chrono::seconds(first));
  return elapsed > 0 ? static_cast<double>(nanoseconds) * 1e-9 / elapsed : 0;
}

}  // namespace opmux

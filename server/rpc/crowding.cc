#include "server/rpc/crowding.h"

#include <utility>

namespace opmux::rpc {

Crowding::Reading Crowding::Measure(Time now) {
  constexpr Duration kWhile = std::chrono::seconds(1);
  constexpr int64_t kBelowQuota = 64 << 20;
  const std::lock_guard lock(mutex_);
  const bool was_calm = std::exchange(last_measured_, now) < now - kWhile;
  if (was_calm) ceiling_ = limits_.budget + limits_.slack();
  int64_t resident = resident_();
  if (resident > ceiling_) {
    release_();
    resident = resident_();
  }
  // What is there before requests pile up, such as a GPU's driver, is not their doing.
  if (was_calm) ceiling_ = std::max(resident, limits_.budget) + limits_.slack();
  // Senders come back at once, and reading them up to the ceiling each time would be wasted.
  if (resident > ceiling_) crowded_until_ = now + kWhile;
  return {.resident = resident,
          .crowded = now<crowded_until_, .near_quota = resident> ceiling_ + limits_.max_message -
                     kBelowQuota};
}

}  // namespace opmux::rpc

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
  const int64_t excess = resident - ceiling_;
  const bool crowded = now < crowded_until_;
  return {.resident = resident,
          .crowded = crowded,
          .overcrowded = excess > limits_.slack(),
          .near_quota = excess > limits_.max_message - kBelowQuota};
}

Crowding::Lead Crowding::TakeLead(const void* holder) {
  const std::lock_guard lock(mutex_);
  Lead lead = lead_.lock();
  if (lead == nullptr) lead_ = lead = std::make_shared<const void* const>(holder);
  return *lead == holder ? lead : nullptr;
}

}  // namespace opmux::rpc

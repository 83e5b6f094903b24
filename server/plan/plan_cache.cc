#include "server/plan/plan_cache.h"

namespace opmux {

bool PlannedBatch::IsCurrent(const RegistrySnapshot& registry) const {
  const auto healthy = [](const Plan::GpuUse& use) { return use.gpu->healthy(); };
  return plan.resolved.AreCurrent(registry) && std::ranges::all_of(plan.gpus, healthy);
}

PlanCache::Planned PlanCache::Find(absl::string_view key) {
  const size_t hash = Plans::Hash(key);
  const std::lock_guard lock(mutex_);
  const Planned* found = plans_.Find(key, hash);
  return found == nullptr ? nullptr : *found;
}

void PlanCache::Add(std::string key, Planned planned, uint64_t epoch) {
  const int64_t bytes = planned->own_bytes + std::ssize(key);
  Plans::Removed removed;
  const std::lock_guard lock(mutex_);
  if (epoch == epoch_) removed = plans_.Put(std::move(key), std::move(planned), bytes);
}

void PlanCache::Drop(absl::FunctionRef<bool(const Plan&)> which) {
  Plans::Removed removed;
  const std::lock_guard lock(mutex_);
  ++epoch_;
  removed = plans_.EraseIf([&](const Planned& planned) { return which(planned->plan); });
}

}  // namespace opmux

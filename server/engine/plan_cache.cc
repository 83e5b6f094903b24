#include "server/engine/plan_cache.h"

namespace opmux {

std::shared_ptr<const PlannedBatch> PlanCache::Find(absl::string_view signature,
                                                    const RegistrySnapshot& registry) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(signature);
  if (found == entries_.end() || found->second->plan.registry.get() != &registry) return nullptr;
  const auto healthy = [](const Plan::GpuUse& use) { return use.gpu->healthy(); };
  return std::ranges::all_of(found->second->plan.gpus, healthy) ? found->second : nullptr;
}

void PlanCache::Add(absl::string_view signature, std::shared_ptr<const PlannedBatch> planned,
                    int64_t bytes) {
  if (bytes > kCapacityBytes) return;
  const std::lock_guard lock(mutex_);
  // Starting afresh costs each client one planning, and needs no bookkeeping on a hit.
  if (bytes_ + bytes > kCapacityBytes) {
    entries_.clear();
    bytes_ = 0;
  }
  bytes_ += bytes;
  entries_.insert_or_assign(std::string(signature), std::move(planned));
}

void PlanCache::Clear() {
  const std::lock_guard lock(mutex_);
  entries_.clear();
  bytes_ = 0;
}

}  // namespace opmux

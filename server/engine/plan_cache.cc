#include "server/engine/plan_cache.h"

namespace opmux {

std::shared_ptr<const PlannedBatch> PlanCache::Find(absl::string_view signature,
                                                    const RegistrySnapshot& registry) {
  const size_t hash = index_.hash_function()(signature);
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(signature, hash);
  if (found == index_.end()) return nullptr;
  const Plan& plan = found->second->planned->plan;
  const auto healthy = [](const Plan::GpuUse& use) { return use.gpu->healthy(); };
  if (&plan.scope.registry() != &registry || !std::ranges::all_of(plan.gpus, healthy))
    return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->planned;
}

void PlanCache::Add(absl::string_view signature, std::shared_ptr<const PlannedBatch> planned,
                    int64_t bytes, uint64_t epoch) {
  if (bytes > capacity_) return;
  Entries made = {{std::string(signature), std::move(planned), bytes}};
  Entries removed;
  const std::lock_guard lock(mutex_);
  if (epoch != epoch_) return;
  if (const auto stale = index_.find(signature); stale != index_.end())
    Remove(stale->second, removed);
  while (bytes_ + bytes > capacity_) Remove(std::prev(entries_.end()), removed);
  entries_.splice(entries_.begin(), made);
  index_.emplace(entries_.front().signature, entries_.begin());
  bytes_ += bytes;
}

void PlanCache::Remove(Entries::iterator entry, Entries& removed) {
  index_.erase(entry->signature);
  bytes_ -= entry->bytes;
  removed.splice(removed.end(), entries_, entry);
}

void PlanCache::Drop(absl::FunctionRef<bool(const Plan&)> which) {
  Entries removed;
  const std::lock_guard lock(mutex_);
  ++epoch_;
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (which(entry->planned->plan)) Remove(entry, removed);
  }
}

}  // namespace opmux

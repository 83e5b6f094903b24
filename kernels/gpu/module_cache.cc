#include "kernels/gpu/module_cache.h"

#include <algorithm>

namespace opmux::gpu {

absl::StatusOr<Function> ModuleCache::Get(const Source& source) {
  Result evicted;  // Unloading can wait for the card, so it comes after the lock is released.
  std::unique_lock lock(mutex_);
  const auto [entry, added] = entries_.try_emplace(source);
  if (added) {
    // A deferred task runs on the first thread that waits for it.
    entry->second.result = std::async(std::launch::deferred, [this, source] {
      return driver_.Compile(Render(source, driver_.info().backend));
    });
  }
  entry->second.last_use = ++uses_;
  const Result result = entry->second.result;
  if (entries_.size() > capacity_) {
    const auto oldest = std::min_element(entries_.begin(), entries_.end(), [](auto& a, auto& b) {
      return a.second.last_use < b.second.last_use;
    });
    evicted = std::move(oldest->second.result);
    entries_.erase(oldest);
  }
  lock.unlock();
  if (!result.get().ok() && added) {
    lock.lock();
    entries_.erase(source);
  }
  return result.get();
}

void ModuleCache::Clear() {
  absl::flat_hash_map<Source, Entry> dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(entries_);
}

}  // namespace opmux::gpu

#include "kernels/gpu/module_cache.h"

namespace opmux::gpu {

absl::StatusOr<Function> ModuleCache::Get(const KernelSource& source) {
  Modules::Removed evicted;  // Unloading can wait for the card, so it follows the unlocking.
  std::unique_lock lock(mutex_);
  const Result* known = modules_.Find(source);
  const bool added = known == nullptr;
  // A deferred task runs on the first thread that waits for it.
  const Result result =
      !added ? *known : std::async(std::launch::deferred, [this, source] {
                          return driver_.Compile(Render(source, driver_.info().backend));
                        }).share();
  if (added) evicted = modules_.Put(source, result);
  lock.unlock();
  if (!result.get().ok() && added) {
    lock.lock();
    modules_.Erase(source);
  }
  return result.get();
}

void ModuleCache::Clear() {
  Modules::Removed dropped;
  const std::lock_guard lock(mutex_);
  dropped = modules_.Clear();
}

}  // namespace opmux::gpu

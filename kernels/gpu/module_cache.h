// A device's compiled kernels, by source. Thread-safe and bounded. Each is compiled once, by the
// first thread that asks and with no lock held; only those who want the same one wait for it.
#pragma once

#include <future>
#include <mutex>

#include "kernels/core/lru_cache.h"
#include "kernels/gpu/driver.h"
#include "kernels/gpu/source.h"

namespace opmux::gpu {

class ModuleCache {
 public:
  explicit ModuleCache(Driver& driver, size_t capacity = 1024)
      : driver_(driver), modules_(capacity) {}

  // A failure is not remembered, since memory may be free the next time.
  absl::StatusOr<Function> Get(const KernelSource& source);

  void Clear();

 private:
  using Result = std::shared_future<absl::StatusOr<Function>>;
  using Modules = LruCache<KernelSource, Result>;

  Driver& driver_;

  std::mutex mutex_;
  Modules modules_;  // Guarded by mutex_.
};

}  // namespace opmux::gpu

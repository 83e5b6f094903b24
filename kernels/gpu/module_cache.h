// A device's compiled kernels, by source. Thread-safe and bounded. Each is compiled once, by the
// first thread that asks and with no lock held; only those who want the same one wait for it.
#pragma once

#include <future>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "kernels/gpu/driver.h"
#include "kernels/gpu/source.h"

namespace opmux::gpu {

class ModuleCache {
 public:
  explicit ModuleCache(Driver& driver, size_t capacity = 1024)
      : driver_(driver), capacity_(capacity) {}

  // A failure is not remembered, since memory may be free the next time.
  absl::StatusOr<Function> Get(const Source& source);

  void Clear();

 private:
  using Result = std::shared_future<absl::StatusOr<Function>>;
  struct Entry {
    Result result;
    uint64_t last_use;
  };

  Driver& driver_;
  const size_t capacity_;

  std::mutex mutex_;  // Guards the rest.
  absl::flat_hash_map<Source, Entry> entries_;
  uint64_t uses_ = 0;
};

}  // namespace opmux::gpu

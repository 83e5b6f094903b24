// The copies of composites' constants on GPUs. Each is made at its first use, and lasts as long as
// its constant unless the GPU runs out of memory. Thread-safe.
#pragma once

#include "server/registry/composite.h"

namespace opmux {

class ConstantCopies {
 public:
  absl::StatusOr<Buffer> Get(const Constant& constant, Accelerator& gpu);

  // Frees those that nothing is using. They go up again when they are next needed.
  void Evict(const Accelerator& gpu);

 private:
  std::mutex mutex_;  // Guards the rest.
  absl::flat_hash_map<const Accelerator*, std::vector<std::weak_ptr<Constant::Copy>>> copies_;
};

}  // namespace opmux

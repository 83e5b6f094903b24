// The prepared kernels of recent steps. Thread-safe and bounded. A kernel that is dropped from here
// lives on in the plans that hold it.
#pragma once

#include <mutex>
#include <string>

#include "kernels/core/lru_cache.h"
#include "server/graph/graph.h"
#include "server/plan/prepared_kernel.h"

namespace opmux {

class KernelCache {
 public:
  using Prepared = std::shared_ptr<const PreparedKernel>;

  // The nodes of one step, and where they run.
  struct Wanted {
    absl::Span<const Graph::Node> nodes;
    Device& device;
    Accelerator* gpu;
    const KernelDef& kernel;  // The first node's.
    const Program* program;   // Null unless the nodes run as a Program, or a product with one.
  };

  explicit KernelCache(metrics::Counters& counters) : counters_(counters) {}

  absl::StatusOr<Prepared> Get(const Wanted& wanted);
  Prepared GetTransfer(Accelerator& gpu, Direction direction);

  void Clear();

 private:
  using Kernels = LruCache<std::string, Prepared>;

  absl::StatusOr<Prepared> Prepare(const Wanted& wanted);

  metrics::Counters& counters_;

  std::mutex mutex_;  // Guards the rest.
  Kernels kernels_{4096};
  absl::flat_hash_map<std::pair<Accelerator*, Direction>, Prepared> transfers_;
};

}  // namespace opmux

// The plans of recent requests, so that a request which differs from an earlier one only in its
// Payload is neither parsed nor planned. Thread-safe and bounded.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "kernels/core/lru_cache.h"
#include "server/plan/plan.h"

namespace opmux {

struct ModelCall;

// A batch with all that follows from it.
struct PlannedBatch {
  // False once one of its names means another op, or a device that the plan uses has failed.
  bool IsCurrent(const RegistrySnapshot& registry) const;

  std::shared_ptr<const Batch> batch;
  Plan plan;
  std::shared_ptr<ModelCall> call;  // Null unless its only op is a registered composite.
  double reply_bytes = 0;           // The memory that its reply takes, beyond the results.
  double lasting_bytes = 0;         // The memory for the tensors that it keeps on its stream.
  int64_t own_bytes = 0;            // A bound on the memory of the batch and the plan themselves.
  bool reusable = true;             // False if it must not outlive its request.
};

class PlanCache {
 public:
  using Planned = std::shared_ptr<const PlannedBatch>;

  explicit PlanCache(int64_t capacity_bytes) : plans_(SIZE_MAX, capacity_bytes) {}

  // Null if there is none. The plan may no longer be current.
  Planned Find(absl::string_view key);

  // Leaves the plan out if Drop was called since `epoch` was read, because the plan may hold an op
  // that Drop was meant to let go of.
  void Add(std::string key, Planned planned, uint64_t epoch);
  uint64_t epoch() const { return epoch_; }

  void Drop(absl::FunctionRef<bool(const Plan&)> which);

 private:
  using Plans = LruCache<std::string, Planned>;

  std::mutex mutex_;
  Plans plans_;                      // Guarded by mutex_.
  std::atomic<uint64_t> epoch_ = 0;  // Written under mutex_.
};

}  // namespace opmux

// Plans of recent small requests, so that one which differs from an earlier one only in its
// tensors' bytes is neither parsed nor planned. Thread-safe and bounded.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/engine/plan.h"

namespace opmux {

// All that follows from a request but its data.
struct PlannedBatch {
  Batch batch;
  Plan plan;
  double reply_bytes = 0;
};

class PlanCache {
 public:
  // Null also if the registry has changed since, or a device that it uses has failed.
  std::shared_ptr<const PlannedBatch> Find(absl::string_view signature,
                                           const RegistrySnapshot& registry);

  // `bytes` is about the memory that it takes.
  void Add(absl::string_view signature, std::shared_ptr<const PlannedBatch> planned, int64_t bytes);

  void Clear();

 private:
  static constexpr int64_t kCapacityBytes = 8 << 20;

  std::mutex mutex_;  // Guards the rest.
  absl::flat_hash_map<std::string, std::shared_ptr<const PlannedBatch>> entries_;
  int64_t bytes_ = 0;
};

}  // namespace opmux

// Plans of recent requests, so that one which differs from an earlier one only in its Payload is
// neither parsed nor planned. Thread-safe and bounded.
#pragma once

#include <list>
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
  double lasting_bytes = 0;
};

class PlanCache {
 public:
  explicit PlanCache(int64_t capacity_bytes) : capacity_(capacity_bytes) {}

  // Null also if the registry has changed since, or a device that it uses has failed.
  std::shared_ptr<const PlannedBatch> Find(absl::string_view signature,
                                           const RegistrySnapshot& registry);

  // `bytes` is about the memory that it takes. It is left out if Drop was called since `epoch`
  // was read, because it may hold what that was to let go of.
  void Add(absl::string_view signature, std::shared_ptr<const PlannedBatch> planned, int64_t bytes,
           uint64_t epoch);
  uint64_t epoch() const { return epoch_; }

  void Drop(absl::FunctionRef<bool(const Plan&)> which);

 private:
  struct Entry {
    std::string signature;
    std::shared_ptr<const PlannedBatch> planned;
    int64_t bytes;
  };
  using Entries = std::list<Entry>;

  // Needs the lock. The caller destroys `removed` without it.
  void Remove(Entries::iterator entry, Entries& removed);

  const int64_t capacity_;
  std::atomic<uint64_t> epoch_ = 0;

  std::mutex mutex_;  // Guards the rest.
  Entries entries_;   // The most recently used first.
  absl::flat_hash_map<absl::string_view, Entries::iterator> index_;
  int64_t bytes_ = 0;
};

}  // namespace opmux

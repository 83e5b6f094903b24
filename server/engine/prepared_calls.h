// Each caller's prepared calls, by handle. Thread-safe.
//
// A caller that finds its handle unknown sends the batch again, so a call may be dropped at any
// time. That happens when it has been idle for a while, when a cap is reached, and when other work
// needs the memory. No caller has to release a handle, and a dead one leaks nothing.
#pragma once

#include <map>
#include <mutex>

#include "kernels/core/lru_cache.h"
#include "server/engine/prepared_call.h"

namespace opmux {

class PreparedCalls {
 public:
  using Owner = std::shared_ptr<metrics::Client>;

  static constexpr size_t kHandleBytes = 16;
  static constexpr size_t kMostPerCaller = 1024;
  static constexpr size_t kMostInAll = 16384;
  static constexpr Duration kLongestIdle = std::chrono::seconds(10);

  // Together they may take an eighth of the budget. Both arguments outlive it.
  PreparedCalls(MemoryBudget& budget, const PlanCache& plans)
      : budget_(budget), plans_(plans), most_bytes_(budget.limit() / 8) {}

  // Returns false if there is no room for the call, or the plan cache's epoch has moved on.
  bool Add(const Owner& owner, const std::string& handle, std::shared_ptr<const PreparedCall> call,
           uint64_t epoch, Time now);

  // Null if the caller has no such handle.
  std::shared_ptr<const PreparedCall> Find(const Owner& owner, absl::string_view handle, Time now);

  void Erase(const Owner& owner, absl::string_view handle);
  void Drop(absl::FunctionRef<bool(const Plan&)> which);
  void DropIdle(Time now);

  // Drops the oldest call of the caller that holds the most. Returns false if there is none.
  bool EvictOne();

 private:
  struct Entry {
    std::shared_ptr<const PreparedCall> call;
    std::unique_ptr<Reservation> charge;
    Time last_use;
  };
  using Calls = LruCache<std::string, Entry>;

  void DropIf(absl::FunctionRef<bool(const Entry&)> which);

  // These need the lock. Their callers destroy `removed` after releasing it.
  void EvictFromHeaviest(Calls::Removed& removed);
  void CountOut(Calls::Removed entries, Calls::Removed& removed);

  MemoryBudget& budget_;
  const PlanCache& plans_;
  const int64_t most_bytes_;

  std::mutex mutex_;  // Guards the rest.
  std::map<Owner, Calls> calls_;
  size_t count_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace opmux

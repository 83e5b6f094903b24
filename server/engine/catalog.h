// Keeps the composite ops: those in the registry, and a cache of those that came with batches. One
// name and version never means two things at once. Thread-safe.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "server/engine/batch.h"
#include "server/engine/memory_budget.h"

namespace opmux {

class Catalog {
 public:
  enum class Left : uint8_t { kRegistry, kCache };

  // `on_removal` is called, with no lock held, when a composite has left.
  Catalog(Registry& registry, HostDevice& cpu, MemoryBudget& budget,
          std::function<void(Left)> on_removal);

  // Takes its composites out of the registry, since they draw on the budget.
  ~Catalog();

  absl::Status Register(const Definition& definition);
  absl::Status Unregister(absl::string_view name, Version version);

  // From now on, no version of a name that the registry has can be added or removed.
  void Seal();

  // The registry, the batch's definitions, and the cached ones that it pins. It caches the batch's.
  // `complete` is cleared if one was too large for that.
  absl::StatusOr<OpScope> ScopeOf(const Batch& batch, bool& complete);

  // Calls `reserve`, which asks for that much of the memory budget. Cached definitions make way for
  // it where that can help.
  absl::Status WithRoom(double bytes, absl::FunctionRef<absl::Status()> reserve);

  void ClearCache();

 private:
  using Op = std::shared_ptr<const RegisteredOp>;
  using Key = std::pair<std::string, Version>;
  struct Cached {
    Op op;
    int64_t bytes;
  };

  absl::StatusOr<Op> FindOrCompose(const Definition& definition, OpScope& scope);
  void AddPinned(absl::Span<const NamedOp> ops, OpScope& scope);
  absl::StatusOr<Op> Cache(const Definition& definition, Op op);

  bool EvictOldest();

  // These need the lock.
  Op Find(absl::string_view name, Version version);
  void Uncache(const OpDef& op, std::list<Cached>& removed);
  absl::Status CheckOpen(absl::string_view name) const;

  Registry& registry_;
  HostDevice& cpu_;
  MemoryBudget& budget_;
  const std::function<void(Left)> on_removal_;
  const int64_t cache_limit_;

  std::mutex mutex_;  // Guards the rest, and this class's changes to the registry.
  absl::flat_hash_set<std::string> sealed_;
  int registered_ = 0;
  std::list<Cached> cache_;  // The most recently used first.
  std::map<Key, std::list<Cached>::iterator> cached_;
  int64_t cache_bytes_ = 0;
};

}  // namespace opmux

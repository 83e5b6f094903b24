// The daemon's composite ops: the registered ones, and a cache of those that came with batches. It
// sees to it that one name and version never means two things at once. Thread-safe.
#pragma once

#include <mutex>

#include "server/models/definition_cache.h"
#include "server/models/registrar.h"
#include "server/models/rehearsal.h"
#include "server/registry/resolved_ops.h"

namespace opmux {

class Catalog {
 public:
  enum class RemovedFrom : uint8_t { kRegistry, kCache };

  struct Published {
    Version version;
    Version highest;                  // Of that name.
    std::optional<Version> replaced;  // The version that an update took its other weights from.
  };

  // `on_removal` is called, with no lock held, so that plans can let go of a removed composite.
  Catalog(Registry& registry, HostDevice& cpu, MemoryBudget& budget, ModelRehearsal rehearsal,
          std::function<void(RemovedFrom)> on_removal);

  // Each succeeds without a change if the same has been registered already.
  absl::Status Register(const Definition& definition);
  absl::StatusOr<Published> Register(const Definition& definition,
                                     absl::Span<const Weight> weights);
  absl::StatusOr<Published> Register(const SharedOp& op);

  // Publishes the model with those weights under the next patch number, in place of its base.
  absl::StatusOr<Published> Update(absl::string_view name, std::optional<Version> base,
                                   uint32_t least_patch, absl::Span<const Weight> weights);

  // That version, or the one that has replaced it. With no version, the highest.
  absl::StatusOr<SharedOp> BaseOfUpdate(absl::string_view name, std::optional<Version> base) const;

  // PERMISSION_DENIED if clients may not change that name.
  absl::Status CheckOpen(absl::string_view name);

  std::shared_ptr<const RegistrySnapshot> snapshot() const { return registry_.snapshot(); }

  absl::Status Unregister(absl::string_view name, Version version);

  // From now on, clients can add or remove no version of a name that the registry has.
  void Seal();

  // The ops that a batch can name: the registry's, its own definitions, and the cached ones whose
  // exact versions it asks for. Its own definitions are cached; if one is too large for that,
  // `all_cached` is cleared.
  absl::StatusOr<OpScope> ScopeOf(const Batch& batch, bool& all_cached);

  // Marks the cached definitions of a plan as recently used, when the plan is reused.
  void Refresh(const ResolvedOps& ops);

  // Drops the least recently used cached definition. Returns false if there is none.
  bool EvictOldest();
  void ClearCache();

 private:
  absl::StatusOr<SharedOp> FindOrCompose(const Definition& definition, OpScope& scope,
                                         Reservation::Term term);
  absl::StatusOr<SharedOp> ComposeAndCharge(const Definition& definition,
                                            absl::Span<const Weight> weights, OpScope& scope,
                                            Reservation::Term term);
  Published Announce(const OpDef& def, std::optional<Version> replaced) const;
  void AddPinned(absl::Span<const NamedOp> ops, OpScope& scope);
  absl::StatusOr<SharedOp> Cache(const Definition& definition, SharedOp op);

  // Looks in the cache and in the registry. Needs the lock.
  SharedOp Find(absl::string_view name, Version version);

  const Registry& registry_;
  HostDevice& cpu_;
  MemoryBudget& budget_;
  const ModelRehearsal rehearsal_;
  const std::function<void(RemovedFrom)> on_removal_;

  std::atomic<uint64_t> cached_ = 0;  // How many definitions have entered the cache.

  std::mutex update_mutex_;  // Updates take turns, so that each builds on the one before.

  std::mutex mutex_;  // Guards the rest.
  Registrar registrar_;
  DefinitionCache cache_;
};

}  // namespace opmux

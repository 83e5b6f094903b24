#include "server/models/catalog.h"

#include "absl/strings/match.h"
#include "kernels/core/status.h"

namespace opmux {

Catalog::Catalog(Registry& registry, HostDevice& cpu, MemoryBudget& budget,
                 std::function<void(RemovedFrom)> on_removal)
    : registry_(registry),
      cpu_(cpu),
      budget_(budget),
      on_removal_(std::move(on_removal)),
      registrar_(registry),
      cache_(budget.limit() / 4) {}

SharedOp Catalog::Find(absl::string_view name, Version version) {
  if (SharedOp cached = cache_.Find(name, version)) return cached;
  return registry_.snapshot()->Exactly(name, version);
}

void Catalog::AddPinned(absl::Span<const NamedOp> ops, OpScope& scope) {
  for (const NamedOp& op : ops) {
    if (!absl::StartsWith(op.version, "=") || !absl::StrContains(op.name, '.') ||
        scope.Resolve(op.name, op.version).ok()) {
      continue;
    }
    const absl::StatusOr<VersionSpec> spec = VersionSpec::Parse(op.version);
    if (!spec.ok()) continue;
    const std::lock_guard lock(mutex_);
    if (SharedOp found = Find(op.name, spec->version())) {
      scope.Add(std::move(found), /*pinned_only=*/true);
    }
  }
}

// Comparing and copying constants takes long, so neither is done under the lock.
absl::StatusOr<SharedOp> Catalog::FindOrCompose(const Definition& definition, OpScope& scope) {
  std::unique_lock lock(mutex_);
  const SharedOp known = Find(definition.name, definition.version);
  if (known == nullptr) OPMUX_RETURN_IF_ERROR(registrar_.CheckOpen(definition.name));
  lock.unlock();
  if (known != nullptr) {
    OPMUX_RETURN_IF_ERROR(CheckSame(*known, definition));
    return known;
  }
  AddPinned(definition.body, scope);
  auto charge = std::make_shared<Reservation>(budget_, Reservation::kLasting);
  const absl::Status held = charge->Hold(BytesOf(definition));
  absl::StatusOr<SharedOp> op =
      held.ok() ? Compose(definition, scope, cpu_, std::move(charge)) : held;
  return op.ok() ? op : WithContext(op.status(), definition.Id());
}

absl::Status Catalog::Register(const Definition& definition) {
  OpScope scope = registry_.snapshot();
  OPMUX_ASSIGN_OR_RETURN(const SharedOp op, FindOrCompose(definition, scope));
  const std::lock_guard lock(mutex_);
  // Another thread may have brought the same name and version meanwhile.
  const SharedOp known = Find(definition.name, definition.version);
  if (known != nullptr && known != op) OPMUX_RETURN_IF_ERROR(CheckSame(*known, definition));
  if (registry_.snapshot()->Exactly(definition.name, definition.version) != nullptr) {
    return absl::OkStatus();
  }
  OPMUX_RETURN_IF_ERROR(registrar_.Add(known != nullptr ? known : op));
  cache_.Erase(definition);
  return absl::OkStatus();
}

absl::Status Catalog::Unregister(absl::string_view name, Version version) {
  {
    const std::lock_guard lock(mutex_);
    OPMUX_RETURN_IF_ERROR(registrar_.Remove(name, version));
  }
  on_removal_(RemovedFrom::kRegistry);
  return absl::OkStatus();
}

void Catalog::Seal() {
  const std::lock_guard lock(mutex_);
  registrar_.Seal();
}

absl::StatusOr<OpScope> Catalog::ScopeOf(const Batch& batch, bool& all_cached) {
  OpScope scope = registry_.snapshot();
  if (batch.definitions.size() > DefinitionCache::kMaxEntries) {
    return Invalid("a batch may have ", DefinitionCache::kMaxEntries, " definitions");
  }
  for (const Definition& definition : batch.definitions) {
    OPMUX_ASSIGN_OR_RETURN(SharedOp op, FindOrCompose(definition, scope));
    if (cache_.CouldHold(definition)) {
      OPMUX_ASSIGN_OR_RETURN(op, Cache(definition, std::move(op)));
    } else {
      all_cached = false;
    }
    scope.Add(std::move(op), /*pinned_only=*/false);
  }
  AddPinned(batch.ops, scope);
  return scope;
}

absl::StatusOr<SharedOp> Catalog::Cache(const Definition& definition, SharedOp op) {
  std::unique_lock lock(mutex_);
  if (SharedOp known = Find(definition.name, definition.version)) {
    if (known != op) OPMUX_RETURN_IF_ERROR(CheckSame(*known, definition));
    return known;
  }
  const DefinitionCache::Removed removed = cache_.Add(definition, op);
  lock.unlock();
  if (!removed.empty()) on_removal_(RemovedFrom::kCache);
  return op;
}

bool Catalog::EvictOldest() {
  std::unique_lock lock(mutex_);
  const SharedOp removed = cache_.EraseOldest();
  lock.unlock();
  if (removed != nullptr) on_removal_(RemovedFrom::kCache);
  return removed != nullptr;
}

void Catalog::ClearCache() {
  std::unique_lock lock(mutex_);
  const DefinitionCache::Removed removed = cache_.Clear();
  lock.unlock();
  on_removal_(RemovedFrom::kCache);
}

}  // namespace opmux

#include "server/models/catalog.h"

#include "absl/strings/match.h"
#include "kernels/core/status.h"
#include "server/models/weights.h"

namespace opmux {

Catalog::Catalog(Registry& registry, HostDevice& cpu, MemoryBudget& budget,
                 ModelRehearsal rehearsal, std::function<void(RemovedFrom)> on_removal)
    : registry_(registry),
      cpu_(cpu),
      budget_(budget),
      rehearsal_(rehearsal),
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
absl::StatusOr<SharedOp> Catalog::FindOrCompose(const Definition& definition, OpScope& scope,
                                                Reservation::Term term) {
  std::unique_lock lock(mutex_);
  const SharedOp known = Find(definition.name, definition.version);
  if (known == nullptr) OPMUX_RETURN_IF_ERROR(registrar_.CheckOpen(definition.name));
  lock.unlock();
  if (known != nullptr) {
    OPMUX_RETURN_IF_ERROR(CheckSame(*known, definition));
    return known;
  }
  return ComposeAndCharge(definition, {}, scope, term);
}

absl::StatusOr<SharedOp> Catalog::ComposeAndCharge(const Definition& definition,
                                                   absl::Span<const Weight> weights, OpScope& scope,
                                                   Reservation::Term term) {
  AddPinned(definition.body, scope);
  auto charge = std::make_shared<Reservation>(budget_, term);
  const absl::Status held = charge->Hold(BytesOf(definition));
  absl::StatusOr<SharedOp> op =
      held.ok() ? Compose(definition, weights, scope, cpu_, std::move(charge)) : held;
  return op.ok() ? op : WithContext(op.status(), definition.Id());
}

absl::Status Catalog::Register(const Definition& definition) {
  OpScope scope = registry_.snapshot();
  OPMUX_ASSIGN_OR_RETURN(const SharedOp op,
                         FindOrCompose(definition, scope, Reservation::kLasting));
  return Register(op).status();
}

absl::StatusOr<Catalog::Published> Catalog::Register(const Definition& definition,
                                                     absl::Span<const Weight> weights) {
  OpScope scope = registry_.snapshot();
  OPMUX_ASSIGN_OR_RETURN(const SharedOp op,
                         ComposeAndCharge(definition, weights, scope, Reservation::kLasting));
  return Register(op);
}

absl::StatusOr<Catalog::Published> Catalog::Register(const SharedOp& op) {
  const OpDef& def = *op->def;
  std::unique_lock lock(mutex_);
  SharedOp known;
  // Both steps take long, and another thread may bring the same name and version meanwhile.
  do {
    known = Find(def.name, def.version);
    lock.unlock();
    if (known == nullptr) OPMUX_RETURN_IF_ERROR(rehearsal_.Run(op));
    if (known != nullptr && known != op) OPMUX_RETURN_IF_ERROR(CheckSame(*known, *op));
    lock.lock();
  } while (Find(def.name, def.version) != known);
  if (registry_.snapshot()->Exactly(def.name, def.version) == nullptr) {
    OPMUX_RETURN_IF_ERROR(registrar_.Add(known != nullptr ? known : op));
    cache_.Erase({def.name, def.version});
  }
  return Announce(def, std::nullopt);
}

Catalog::Published Catalog::Announce(const OpDef& def, std::optional<Version> replaced) const {
  return {def.version, (*registry_.snapshot()->Resolve(def.name, ""))->def->version, replaced};
}

absl::StatusOr<SharedOp> Catalog::BaseOfUpdate(absl::string_view name,
                                               std::optional<Version> base) const {
  const std::shared_ptr<const RegistrySnapshot> registry = registry_.snapshot();
  if (!registry->Has(name)) return registry->Misspelt(name);
  if (base && registry->Exactly(name, *base) == nullptr) {
    for (const RegisteredOp* op : registry->List(name)) {
      const OpDef& def = *op->def;
      if (def.replaces_from && *def.replaces_from <= *base && *base < def.version) {
        return op->shared_from_this();
      }
    }
  }
  OPMUX_ASSIGN_OR_RETURN(const RegisteredOp* op,
                         registry->Resolve(name, base ? "=" + base->ToString() : ""));
  return op->shared_from_this();
}

absl::StatusOr<Catalog::Published> Catalog::Update(absl::string_view name,
                                                   std::optional<Version> base,
                                                   uint32_t least_patch,
                                                   absl::Span<const Weight> weights) {
  const std::lock_guard one_at_a_time(update_mutex_);
  OPMUX_ASSIGN_OR_RETURN(const SharedOp old, BaseOfUpdate(name, base));
  OPMUX_RETURN_IF_ERROR(CheckWeights(*old, weights));
  // A learner that has restarted counts on from what its last run left, and replaces that too.
  Version next = old->def->version;
  Version first = old->def->replaces_from.value_or(next);
  absl::InlinedVector<Version, 2> replaced = {next};
  for (const auto registry = registry_.snapshot(); const RegisteredOp* op : registry->List(name)) {
    const OpDef& def = *op->def;
    if (def.version <= next || def.version.major != next.major || def.version.minor != next.minor) {
      continue;
    }
    next = def.version;
    if (def.replaces_from) replaced.push_back(next);
    first = std::min(first, def.replaces_from.value_or(first));
  }
  if (++next.patch == 0) return Invalid(old->def->Id(), " has no next patch number");
  next.patch = std::max(next.patch, least_patch);
  const SharedOp op = WithWeights(*old, weights, next, first);
  OPMUX_RETURN_IF_ERROR(rehearsal_.Run(op, old));
  std::unique_lock lock(mutex_);
  if (const SharedOp known = Find(name, next)) OPMUX_RETURN_IF_ERROR(CheckSame(*known, *op));
  OPMUX_RETURN_IF_ERROR(registrar_.Add(op, replaced));
  const Published published = Announce(*op->def, old->def->version);
  lock.unlock();
  on_removal_(RemovedFrom::kRegistry);
  return published;
}

absl::Status Catalog::CheckOpen(absl::string_view name) {
  const std::lock_guard lock(mutex_);
  return registrar_.CheckOpen(name);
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
    OPMUX_ASSIGN_OR_RETURN(SharedOp op, FindOrCompose(definition, scope, Reservation::kDefinition));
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
  ++cached_;
  lock.unlock();
  if (!removed.empty()) on_removal_(RemovedFrom::kCache);
  return op;
}

// Once after each newcomer to the cache is enough to stay ahead of all that are not in use.
void Catalog::Refresh(const ResolvedOps& ops) {
  if (!ops.has_extras() || !ops.NoteRefresh(cached_)) return;
  const std::lock_guard lock(mutex_);
  ops.ForEach([this](const OpDef& def) { cache_.Find(def.name, def.version); });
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

#include "server/engine/catalog.h"

#include "absl/strings/match.h"
#include "kernels/core/status.h"

namespace opmux {
namespace {

constexpr int kMaxRegistered = 4096;
constexpr size_t kMaxCached = 4096;

absl::Status Conflict(const Definition& definition) {
  return absl::AlreadyExistsError(absl::StrCat(
      definition.Id(), " differs from the one that this daemon has; give it a new version"));
}

bool Matches(const RegisteredOp& op, const Definition& definition) {
  return op.composite != nullptr && op.composite->Matches(definition);
}

}  // namespace

Catalog::Catalog(Registry& registry, HostDevice& cpu, MemoryBudget& budget,
                 std::function<void(Left)> on_removal)
    : registry_(registry),
      cpu_(cpu),
      budget_(budget),
      on_removal_(std::move(on_removal)),
      cache_limit_(budget.limit() / 4) {}

Catalog::~Catalog() { registry_.UnregisterComposites(); }

Catalog::Op Catalog::Find(absl::string_view name, Version version) {
  if (const auto found = cached_.find(Key(name, version)); found != cached_.end()) {
    cache_.splice(cache_.begin(), cache_, found->second);
    return found->second->op;
  }
  return registry_.snapshot()->Exactly(name, version);
}

absl::Status Catalog::CheckOpen(absl::string_view name) const {
  if (!sealed_.contains(name)) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      Quote(name), " is built in, or comes from --ops_dir or --plugins; clients cannot change it"));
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
    if (Op found = Find(op.name, spec->version())) scope.Add(std::move(found), true);
  }
}

// Comparing and copying constants takes long, so neither is done under the lock.
absl::StatusOr<Catalog::Op> Catalog::FindOrCompose(const Definition& definition, OpScope& scope) {
  std::unique_lock lock(mutex_);
  const Op known = Find(definition.name, definition.version);
  if (known == nullptr) OPMUX_RETURN_IF_ERROR(CheckOpen(definition.name));
  lock.unlock();
  if (known != nullptr) {
    if (!Matches(*known, definition)) return Conflict(definition);
    return known;
  }
  AddPinned(definition.body, scope);
  auto charge = std::make_shared<Reservation>(budget_, Reservation::kLasting);
  const int64_t bytes = BytesOf(definition);
  const absl::Status held =
      WithRoom(static_cast<double>(bytes), [&] { return charge->Hold(bytes); });
  absl::StatusOr<Op> op = held.ok() ? Compose(definition, scope, cpu_, std::move(charge)) : held;
  return op.ok() ? op : WithContext(op.status(), definition.Id());
}

absl::Status Catalog::Register(const Definition& definition) {
  OpScope scope = registry_.snapshot();
  OPMUX_ASSIGN_OR_RETURN(Op op, FindOrCompose(definition, scope));
  std::list<Cached> removed;
  const std::lock_guard lock(mutex_);
  const Op known = Find(definition.name, definition.version);
  if (known != nullptr && known != op && !Matches(*known, definition)) return Conflict(definition);
  const Key key(definition.name, definition.version);
  if (known != nullptr && !cached_.contains(key)) return absl::OkStatus();
  if (registered_ >= kMaxRegistered) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the registry holds ", kMaxRegistered, " composites; unregister some"));
  }
  OPMUX_RETURN_IF_ERROR(registry_.RegisterComposite(known != nullptr ? known : op));
  ++registered_;
  if (known != nullptr) Uncache(*known->def, removed);
  return absl::OkStatus();
}

absl::Status Catalog::Unregister(absl::string_view name, Version version) {
  {
    const std::lock_guard lock(mutex_);
    OPMUX_RETURN_IF_ERROR(CheckOpen(name));
    OPMUX_RETURN_IF_ERROR(registry_.Unregister(name, version));
    --registered_;
  }
  on_removal_(Left::kRegistry);
  return absl::OkStatus();
}

void Catalog::Seal() {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<const RegistrySnapshot> snapshot = registry_.snapshot();
  for (const RegisteredOp* op : snapshot->List()) sealed_.insert(op->def->name);
}

absl::StatusOr<OpScope> Catalog::ScopeOf(const Batch& batch, bool& complete) {
  OpScope scope = registry_.snapshot();
  if (batch.definitions.size() > kMaxCached) {
    return Invalid("a batch may have ", kMaxCached, " definitions");
  }
  for (const Definition& definition : batch.definitions) {
    OPMUX_ASSIGN_OR_RETURN(Op op, FindOrCompose(definition, scope));
    if (BytesOf(definition) <= cache_limit_) {
      OPMUX_ASSIGN_OR_RETURN(op, Cache(definition, std::move(op)));
    } else {
      complete = false;
    }
    scope.Add(std::move(op), /*pinned_only=*/false);
  }
  AddPinned(batch.ops, scope);
  return scope;
}

absl::StatusOr<Catalog::Op> Catalog::Cache(const Definition& definition, Op op) {
  std::list<Cached> removed;
  {
    const std::lock_guard lock(mutex_);
    if (Op known = Find(definition.name, definition.version)) {
      if (known != op && !Matches(*known, definition)) return Conflict(definition);
      return known;
    }
    cache_bytes_ += cache_.emplace_front(Cached{op, BytesOf(definition)}).bytes;
    cached_.emplace(Key(definition.name, definition.version), cache_.begin());
    while (cache_bytes_ > cache_limit_ || cache_.size() > kMaxCached) {
      Uncache(*cache_.back().op->def, removed);
    }
  }
  if (!removed.empty()) on_removal_(Left::kCache);
  return op;
}

absl::Status Catalog::WithRoom(double bytes, absl::FunctionRef<absl::Status()> reserve) {
  absl::Status status = reserve();
  while (absl::IsResourceExhausted(status) && bytes <= static_cast<double>(budget_.limit()) &&
         EvictOldest()) {
    status = reserve();
  }
  return status;
}

bool Catalog::EvictOldest() {
  std::list<Cached> removed;
  {
    const std::lock_guard lock(mutex_);
    if (cache_.empty()) return false;
    Uncache(*cache_.back().op->def, removed);
  }
  on_removal_(Left::kCache);
  return true;
}

void Catalog::Uncache(const OpDef& op, std::list<Cached>& removed) {
  const auto entry = cached_.extract(Key(op.name, op.version)).mapped();
  cache_bytes_ -= entry->bytes;
  removed.splice(removed.end(), cache_, entry);
}

void Catalog::ClearCache() {
  std::list<Cached> removed;
  {
    const std::lock_guard lock(mutex_);
    removed.swap(cache_);
    cached_.clear();
    cache_bytes_ = 0;
  }
  on_removal_(Left::kCache);
}

}  // namespace opmux

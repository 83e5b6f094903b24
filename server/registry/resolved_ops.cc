#include "server/registry/resolved_ops.h"

namespace opmux {

void ResolvedOps::Add(absl::string_view name, absl::string_view version, const OpScope& scope) {
  const auto [entry, added] = entries_.try_emplace({name, version});
  if (!added) return;
  if (const auto found = scope.Resolve(name, version); found.ok()) {
    entry->second = {(*found)->shared_from_this(),
                     scope.registry().Resolve(name, version).value_or(nullptr)};
  }
}

bool ResolvedOps::AreCurrent(const RegistrySnapshot& registry) const {
  if (marks_->checked.load(std::memory_order_relaxed) == registry.generation()) return true;
  for (const auto& [request, entry] : entries_) {
    const RegisteredOp* now = registry.Resolve(request.first, request.second).value_or(nullptr);
    if (now != entry.registered && now != entry.op.get()) return false;
  }
  marks_->checked.store(registry.generation(), std::memory_order_relaxed);
  return true;
}

void ResolvedOps::ForEach(absl::FunctionRef<void(const OpDef&)> visit) const {
  for (const auto& [request, entry] : entries_) {
    if (entry.op != nullptr) visit(*entry.op->def);
  }
}

}  // namespace opmux

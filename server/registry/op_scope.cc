#include "server/registry/op_scope.h"

#include "kernels/core/status.h"

namespace opmux {

void OpScope::Add(std::shared_ptr<const RegisteredOp> op, bool pinned_only) {
  std::vector<Extra>& versions = extras_[op->def->name];
  versions.push_back({std::move(op), pinned_only});
}

absl::StatusOr<const RegisteredOp*> OpScope::Resolve(absl::string_view name,
                                                     absl::string_view version) const {
  const auto found = extras_.find(name);
  absl::StatusOr<const RegisteredOp*> best = registry_->Resolve(name, version);
  if (found == extras_.end()) return best;
  OPMUX_ASSIGN_OR_RETURN(const VersionSpec spec, VersionSpec::Parse(version));
  for (const auto& [op, pinned_only] : found->second) {
    if (!spec.Accepts(op->def->version) || (pinned_only && !spec.exact())) continue;
    if (!best.ok() || (*best)->def->version < op->def->version) best = op.get();
  }
  return best;
}

}  // namespace opmux

#include "server/registry/op_scope.h"

#include "absl/strings/match.h"
#include "kernels/core/status.h"

namespace opmux {

void OpScope::Add(std::shared_ptr<const RegisteredOp> op, bool pinned_only) {
  std::vector<Extra>& versions = extras_[op->def->name];
  versions.push_back({std::move(op), pinned_only});
}

absl::StatusOr<const RegisteredOp*> OpScope::Resolve(absl::string_view name,
                                                     absl::string_view version) const {
  if (override_ != nullptr && override_->def->name == name) return override_.get();
  const auto found = extras_.find(name);
  absl::StatusOr<const RegisteredOp*> best = registry_->Resolve(name, version);
  if (found == extras_.end()) {
    // A miss on an exact version is routine: it tells a client to send its definition again.
    if (best.ok() || absl::StartsWith(version, "=") || registry_->Has(name)) return best;
    const absl::Status* helpful = Misspelt(name);
    return helpful != nullptr ? *helpful : best.status();
  }
  OPMUX_ASSIGN_OR_RETURN(const VersionSpec spec, VersionSpec::Parse(version));
  for (const auto& [op, pinned_only] : found->second) {
    if (!spec.Accepts(op->def->version) || (pinned_only && !spec.exact())) continue;
    if (!best.ok() || (*best)->def->version < op->def->version) best = op.get();
  }
  return best;
}

const absl::Status* OpScope::Misspelt(absl::string_view name) const {
  // Each search reads every name, and a batch may have thousands of unknown ops.
  constexpr size_t kMostSearches = 4;
  if (const auto known = misspelt_.find(name); known != misspelt_.end()) return &known->second;
  if (misspelt_.size() == kMostSearches) return nullptr;
  std::vector<absl::string_view> others;
  for (const auto& [other, versions] : extras_) others.push_back(other);
  return &(misspelt_[name] = registry_->Misspelt(name, std::move(others)));
}

}  // namespace opmux

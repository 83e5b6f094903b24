#include "server/models/registrar.h"

namespace opmux {

void Registrar::Seal() {
  const std::shared_ptr<const RegistrySnapshot> snapshot = registry_.snapshot();
  for (const RegisteredOp* op : snapshot->List()) sealed_.insert(op->def->name);
}

absl::Status Registrar::CheckOpen(absl::string_view name) const {
  if (!sealed_.contains(name)) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      Quote(name), " is built in, or comes from --ops_dir or --plugins; clients cannot change it"));
}

absl::Status Registrar::Add(SharedOp op, absl::Span<const Version> replaced) {
  constexpr int kMaxRegistered = 4096;
  if (registered_ >= kMaxRegistered && replaced.empty()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the registry holds ", kMaxRegistered, " composites; unregister some"));
  }
  OPMUX_RETURN_IF_ERROR(registry_.RegisterComposite(std::move(op), replaced));
  registered_ += 1 - static_cast<int>(replaced.size());
  return absl::OkStatus();
}

absl::Status Registrar::Remove(absl::string_view name, Version version) {
  OPMUX_RETURN_IF_ERROR(CheckOpen(name));
  OPMUX_RETURN_IF_ERROR(registry_.Unregister(name, version));
  --registered_;
  return absl::OkStatus();
}

}  // namespace opmux

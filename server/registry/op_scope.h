// The ops that one batch can name: a snapshot of the registry, and composites from elsewhere. It
// keeps them all alive. One thread at a time may resolve names in it.
#pragma once

#include "server/registry/registry.h"

namespace opmux {

class OpScope {
 public:
  OpScope() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): a snapshot is the plainest scope.
  OpScope(std::shared_ptr<const RegistrySnapshot> registry) : registry_(std::move(registry)) {}

  // With `pinned_only`, just a request for its exact version finds it.
  void Add(std::shared_ptr<const RegisteredOp> op, bool pinned_only);

  // Its name then means this op, whatever the registry has under that name and version by now.
  void Override(std::shared_ptr<const RegisteredOp> op) { override_ = std::move(op); }

  // As for RegistrySnapshot, but the error for a mistyped name offers the nearest one.
  absl::StatusOr<const RegisteredOp*> Resolve(absl::string_view name,
                                              absl::string_view version) const;

  const RegistrySnapshot& registry() const { return *registry_; }
  bool has_extras() const { return !extras_.empty(); }

 private:
  struct Extra {
    std::shared_ptr<const RegisteredOp> op;
    bool pinned_only;
  };

  // Null once enough names have been looked for.
  const absl::Status* Misspelt(absl::string_view name) const;

  std::shared_ptr<const RegistrySnapshot> registry_;
  std::shared_ptr<const RegisteredOp> override_;
  absl::flat_hash_map<absl::string_view, std::vector<Extra>> extras_;
  mutable absl::flat_hash_map<std::string, absl::Status> misspelt_;
};

}  // namespace opmux

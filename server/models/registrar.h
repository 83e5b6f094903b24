// Adds clients' composites to the registry and removes them, within the rules of who may change
// what. Not thread-safe.
#pragma once

#include "absl/container/flat_hash_set.h"
#include "server/models/compose.h"

namespace opmux {

class Registrar {
 public:
  explicit Registrar(Registry& registry) : registry_(registry) {}

  // Takes all composites out of the registry, since they draw on a memory budget that ends too.
  ~Registrar() { registry_.UnregisterComposites(); }

  // From now on, no version of a name that the registry has can be added or removed.
  void Seal();

  // PERMISSION_DENIED for a sealed name.
  absl::Status CheckOpen(absl::string_view name) const;

  // It takes the place of those versions of its name.
  absl::Status Add(SharedOp op, absl::Span<const Version> replaced = {});
  absl::Status Remove(absl::string_view name, Version version);

 private:
  Registry& registry_;
  absl::flat_hash_set<std::string> sealed_;
  int registered_ = 0;
};

}  // namespace opmux

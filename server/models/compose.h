// Turns a definition into a composite op.
#pragma once

#include "server/graph/composite.h"
#include "server/registry/op_scope.h"

namespace opmux {

using SharedOp = std::shared_ptr<const RegisteredOp>;

// Checks all that does not depend on the inputs' types, fixes the versions of the body's ops, and
// copies the constants. The op holds `charge` for as long as it lives.
absl::StatusOr<SharedOp> Compose(const Definition& definition, const OpScope& scope,
                                 HostDevice& cpu, std::shared_ptr<void> charge);

// About the memory that the composite takes.
int64_t BytesOf(const Definition& definition);

// ALREADY_EXISTS, unless `known` was composed from an equal definition.
absl::Status CheckSame(const RegisteredOp& known, const Definition& definition);

}  // namespace opmux

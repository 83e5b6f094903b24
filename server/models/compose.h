// Turns a definition into a composite op.
#pragma once

#include "server/graph/composite.h"
#include "server/registry/op_scope.h"

namespace opmux {

using SharedOp = std::shared_ptr<const RegisteredOp>;

struct Weight {
  absl::string_view name;
  Tensor tensor;
};

// Checks a definition's name and descriptions.
absl::Status CheckHeading(const Definition& definition);

// Checks all that does not depend on the inputs' types, fixes the versions of the body's ops, and
// copies the constants. It shares the weights, which make it a model. The op holds `charge` for as
// long as it lives.
absl::StatusOr<SharedOp> Compose(const Definition& definition, absl::Span<const Weight> weights,
                                 const OpScope& scope, HostDevice& cpu,
                                 std::shared_ptr<void> charge);

// The op for a composite that is complete, under the definition's name and descriptions.
SharedOp MakeOp(const Definition& definition, std::shared_ptr<const Composite> composite);

// About the memory that the composite takes.
int64_t BytesOf(const Definition& definition);

// ALREADY_EXISTS, unless `known` was composed from an equal definition.
absl::Status CheckSame(const RegisteredOp& known, const Definition& definition);
absl::Status CheckSame(const RegisteredOp& known, const RegisteredOp& other);

}  // namespace opmux

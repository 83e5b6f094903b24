// Makes up a batch that calls one op once, for plans that no client has asked for.
#pragma once

#include "server/graph/batch.h"
#include "server/registry/op_scope.h"

namespace opmux {

struct LoneCall {
  // The op need not be in the registry. The batch's inputs have no elements.
  LoneCall(const Registry& registry, const std::shared_ptr<const RegisteredOp>& op,
           absl::Span<const TensorType> inputs, absl::string_view binding);

  // As the ReadInput of such a batch.
  static absl::StatusOr<const std::byte*> NoElements(int input);

  OpScope scope;
  Batch batch;  // It owns its text, and asks for all of the op's outputs, in order.
};

}  // namespace opmux

// Turns a batch into a graph, by resolving the names of its tensors and ops.
#pragma once

#include <functional>

#include "server/graph/known_values.h"
#include "server/registry/op_scope.h"

namespace opmux {

// Gives the type of a stream's kept tensor, or why it cannot be read; nothing if there is no such
// name. The function itself is empty outside a stream.
using FindKept = std::function<std::optional<absl::StatusOr<TensorType>>(absl::string_view name)>;

// Fails only if the batch is wrong as a whole. The last two are as for KnownValues.
absl::StatusOr<Graph> BuildGraph(const Batch& batch, const OpScope& scope,
                                 const FindKept& find_kept = {}, Evaluator* evaluator = nullptr,
                                 const ReadInput& read_input = {});

// Tells how large the graph would be, without building it.
ExpandedSize ExpandedSizeOf(const Batch& batch, const OpScope& scope);

}  // namespace opmux

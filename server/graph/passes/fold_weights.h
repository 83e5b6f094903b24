// Replaces what a model computes from its weights alone, such as a batch norm's scale, by
// constants. Each is computed once for a version of the model, and shared by all its plans.
#pragma once

#include "server/graph/evaluator.h"

namespace opmux {

// Fails if the memory budget has no room for a constant. Leaving the work to run instead could
// change its bits, since it might then run on another device.
absl::Status FoldWeights(Graph& graph, Evaluator& evaluator);

}  // namespace opmux

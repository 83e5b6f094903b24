// Replaces the small values that a model computes from shapes and constants, such as positions or
// attention's scale, by constants of the plan. It takes only ops that round alike on every device.
#pragma once

#include "server/graph/evaluator.h"

namespace opmux {

absl::Status FoldSizes(Graph& graph, Evaluator& evaluator);

}  // namespace opmux

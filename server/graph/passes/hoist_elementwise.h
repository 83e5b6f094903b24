// Moves a model's elementwise ops up past views and permutes. They can then join the product that
// made their operand, and the permutes around them can merge.
#pragma once

#include "server/graph/graph.h"

namespace opmux {

void HoistElementwise(Graph& graph);

}  // namespace opmux

// Removes the nodes that no output needs. An output that has already failed needs none.
#pragma once

#include "server/graph/graph.h"

namespace opmux {

void RemoveUnused(Graph& graph);

}  // namespace opmux

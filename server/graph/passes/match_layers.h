// Finds the layers that exporters spell out in small ops, and puts one op in the place of each: the
// norms, GELU and attention. That changes rounding, so each is noted in the graph's `matched`.
#pragma once

#include "server/graph/graph.h"

namespace opmux {

void MatchLayers(Graph& graph);

}  // namespace opmux

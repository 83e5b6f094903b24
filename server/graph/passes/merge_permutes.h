// Makes one permute, or none, of each chain of permutes and views in a model. Attention then takes
// its heads where a projection has left them, if that needs no copy at all.
#pragma once

#include "server/graph/graph.h"

namespace opmux {

void MergePermutes(Graph& graph);

}  // namespace opmux

// Gives a model's convolutions the layout that is fastest on the CPU, with the channels last, and
// keeps images in that layout through the ops between them. It also chooses where Winograd is used.
//
// The layout changes the rounding of convolutions, means and average pools. So each of those is
// turned or not by its own attributes and its image's size, whatever its neighbours are.
#pragma once

#include "server/graph/graph.h"

namespace opmux {

void PutChannelsLast(Graph& graph);

}  // namespace opmux

// Joins a matrix product, or a convolution with its channels last, and the elementwise ops that
// follow it, such as a bias, an activation and a residual, so that they can be applied to each tile
// while that is still in cache.
//
// It takes a cluster of FuseElementwise that is all that reads the product, and that has one result
// of the product's own type. The product moves to just before it, and the cluster is marked
// `fused`.
#pragma once

#include "server/graph/graph.h"

namespace opmux {

void FuseIntoProducts(Graph& graph);

}  // namespace opmux

// Joins elementwise ops, so that they run in one pass over memory.
//
// A cluster is a set of connected elementwise nodes that have the same result shape, cannot fail on
// their data, and fit one Program. The pass puts the nodes of each cluster next to each other, and
// marks all but the first as `fused`. Otherwise it keeps the order of the request where it can.
#pragma once

#include "server/graph/graph.h"

namespace opmux {

void FuseElementwise(Graph& graph);

// The operands that an elementwise node has in a Program: its inputs and its float attributes.
inline size_t OperandCount(const Graph::Node& node) {
  return node.inputs.size() +
         std::ranges::count(node.def().attrs, AttrType::kFloat, &AttrDef::type);
}

}  // namespace opmux

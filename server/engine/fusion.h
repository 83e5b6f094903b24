// Decides which ops run together in one pass over memory.
#pragma once

#include "server/engine/graph.h"

namespace opmux {

// A set of nodes in rising order: one of any kind, or connected elementwise ones that have the same
// device and result shape, cannot fail, and fit a Program.
using Cluster = Ids;
using Clusters = absl::InlinedVector<Cluster, 2>;

// Covers the live nodes, in an order that can run and that stays near the request's.
Clusters Fuse(const Graph& graph);

}  // namespace opmux

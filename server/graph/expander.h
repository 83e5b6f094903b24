// Adds ops to a graph once their inputs are values and no longer names. It replaces each composite
// by its body, and infers the types of the outputs.
#pragma once

#include "server/graph/graph.h"

namespace opmux {

class Expander {
 public:
  explicit Expander(Graph& graph) : graph_(graph) {}

  // Returns the op's outputs. The node has its site, op, binding and attributes, and the right
  // number of inputs.
  Ids Apply(Graph::Node node);

  // The outputs of an op that cannot run: `count` values that carry the fault.
  Ids Failed(int fault, size_t count) { return Ids(count, graph_.AddValue({.fault = fault})); }

 private:
  Ids Expand(const Graph::Node& call);

  Graph& graph_;
  absl::flat_hash_map<const Constant*, int> constants_;  // The value of each.
};

}  // namespace opmux

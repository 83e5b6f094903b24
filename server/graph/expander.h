// Adds ops to a graph once their inputs are values and no longer names. It replaces each composite
// by its body, settles the planning ops, and infers the types of the outputs.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "server/graph/composite.h"
#include "server/graph/known_values.h"

namespace opmux {

class Expander {
 public:
  Expander(Graph& graph, KnownValues known) : graph_(graph), known_(std::move(known)) {}

  // Returns the op's outputs. The node has its site, op, binding and attributes, and the right
  // number of inputs.
  Ids Apply(Graph::Node node);

  // The outputs of an op that cannot run: `count` values that carry the fault.
  Ids Failed(int fault, size_t count) { return Ids(count, graph_.AddValue({.fault = fault})); }
  Ids Failed(Graph::Site site, const absl::Status& status, size_t count) {
    return Failed(graph_.AddFault(graph_.FaultAt(site, status)), count);
  }

  // The rest is for a ModelBody.
  const Graph& graph() const { return graph_; }
  absl::StatusOr<Tensor> Read(int id) { return known_.Read(id); }
  int AddLiteral(Tensor tensor, const Model* owner) {
    return graph_.AddLiteral(std::move(tensor), owner);
  }

 private:
  Ids Expand(const Graph::Node& call);
  std::vector<int> OperandsOf(const Graph::Node& call, const Model* model);
  Ids ApplyInBody(const Composite::Op& op, Graph::Node node, absl::Span<const int> values);
  absl::StatusOr<int> Settle(const Graph::Node& node);

  Graph& graph_;
  KnownValues known_;
  absl::flat_hash_map<const Constant*, int> constants_;  // The value of each.
};

// A zeroed tensor in ordinary memory.
Tensor MakeLiteral(TensorType type);

}  // namespace opmux

// Adds ops to a Graph, once their inputs are values and no longer names: it expands composites,
// infers types and chooses devices and kernels.
#pragma once

#include "absl/container/flat_hash_set.h"
#include "server/engine/graph.h"

namespace opmux {

class Expander {
 public:
  Expander(Graph& graph, const Graph::Context& context) : graph_(graph), context_(context) {}

  int NewValue(Graph::Value value);
  int NewFault(Fault fault);

  // The first that one of the values has, or kNone.
  int FaultAmong(const Ids& values) const;

  // That many values with the fault.
  Ids Spoiled(int fault, size_t count);

  // Gives the op's outputs. The node has its site, op, attributes and inputs, whose number fits.
  Ids Apply(Graph::Node node, absl::string_view binding);

  // Notes its deprecation, if it has one.
  void Warn(const OpDef& def);

 private:
  Ids Expand(const Graph::Node& call, absl::string_view binding);
  absl::StatusOr<OutputTypes> Resolve(Graph::Node& node, absl::string_view binding);
  absl::StatusOr<Accelerator*> Place(const Graph::Node& node, const Signature& signature,
                                     absl::string_view binding) const;

  Graph& graph_;
  const Graph::Context& context_;
  absl::flat_hash_map<const Constant*, int> constants_;
  absl::flat_hash_set<const OpDef*> warned_;
};

}  // namespace opmux

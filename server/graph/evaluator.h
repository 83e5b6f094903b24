// Computes a node while its graph is still being built or rewritten. Thread-safe.
#pragma once

#include "server/graph/graph.h"

namespace opmux {

class Evaluator {
 public:
  using Tensors = absl::InlinedVector<Tensor, 3>;

  virtual ~Evaluator() = default;

  // A result may share the memory of an input.
  virtual absl::StatusOr<Tensors> Run(const Graph& graph, const Graph::Node& node,
                                      absl::Span<const Tensor> inputs) = 0;

  // The same tensor, charged to the memory budget for as long as it lives.
  virtual absl::StatusOr<Tensor> Keep(Tensor tensor) = 0;

  // Whether Run gives a part of the node's first input, and so takes no memory.
  static bool Aliases(const Graph::Node& node) {
    if (node.def().kind == OpKind::kView) return true;
    return node.def().name == "slice" && node.attrs().Int("dim") == 0 &&
           node.attrs().Int("step") == 1;
  }
};

}  // namespace opmux

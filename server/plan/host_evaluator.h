// Computes a node on the calling thread, with the CPU's own kernels.
#pragma once

#include "server/graph/evaluator.h"
#include "server/memory/memory_budget.h"

namespace opmux {

class HostEvaluator final : public Evaluator {
 public:
  HostEvaluator(HostDevice& cpu, MemoryBudget& budget) : cpu_(cpu), budget_(budget) {}

  absl::StatusOr<Tensors> Run(const Graph& graph, const Graph::Node& node,
                              absl::Span<const Tensor> inputs) override;
  absl::StatusOr<Tensor> Keep(Tensor tensor) override;

 private:
  HostDevice& cpu_;
  MemoryBudget& budget_;
};

}  // namespace opmux

// Makes a batch's plan: it builds the graph, runs the passes, places the nodes, turns them into
// steps and lays out their memory. Thread-safe.
#pragma once

#include "server/graph/known_values.h"
#include "server/graph/passes/pipeline.h"
#include "server/plan/host_evaluator.h"
#include "server/plan/steps.h"

namespace opmux {

class Planner {
 public:
  // The devices, the budget and the counters outlive it.
  Planner(Devices devices, const PlanOptions& options, MemoryBudget& budget,
          metrics::Counters& counters)
      : devices_(std::move(devices)),
        options_(options),
        kernels_(counters),
        evaluator_(*devices_.cpu, budget) {}

  // `kept` is null outside a stream. Fails only if the batch fails as a whole.
  absl::StatusOr<Plan> MakePlan(const Batch& batch, const OpScope& scope, const KeptTensors* kept,
                                const ReadInput& read_input,
                                absl::Span<const Pass> passes = AllPasses());

  Evaluator& evaluator() { return evaluator_; }

  void ClearKernels() { kernels_.Clear(); }

 private:
  const Devices devices_;
  const PlanOptions options_;
  KernelCache kernels_;
  HostEvaluator evaluator_;
};

}  // namespace opmux

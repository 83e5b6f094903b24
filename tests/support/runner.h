// Plans and runs batches on the calling thread, with the built-in ops and no scheduler.
#pragma once

#include "server/execute/executor.h"
#include "server/plan/planner.h"
#include "tests/support/batch_builder.h"
#include "tests/support/target.h"

namespace opmux::test {

// Registers the built-in ops with their kernels, and makes the device that runs them.
std::unique_ptr<HostDevice> SetUpCpu(Registry& registry, cpu::Target target, int threads);

// Makes the driver's device. Number 0 also registers the built-in ops' kernels for its API.
std::unique_ptr<Accelerator> SetUpGpu(Registry& registry, std::unique_ptr<gpu::Driver> driver,
                                      int64_t memory_budget = 0, int number = 0);

class Runner {
 public:
  // With `guarded`, kernels run under GuardDevice or GuardGpu. On a GPU, batches are bound to it.
  explicit Runner(Target target = {}, int threads = 1, bool guarded = true);
  explicit Runner(std::unique_ptr<gpu::Driver> driver);

  absl::StatusOr<Plan> MakePlan(const Batch& batch, absl::Span<const Pass> passes = AllPasses());
  absl::StatusOr<Outcome> Run(const Batch& batch, const Plan& plan);
  absl::StatusOr<Outcome> Run(const Batch& batch);

  // As one group of the batcher.
  std::vector<Outcome> RunTogether(const std::vector<const Batch*>& batches);

  // One op. Fails if any of its results does.
  absl::StatusOr<std::vector<Values>> TryApply(const std::string& op,
                                               const std::vector<Values>& inputs,
                                               const RawAttrs& attrs = {});

  // Its first output. Throws if it fails.
  Values Apply(const std::string& op, const std::vector<Values>& inputs,
               const RawAttrs& attrs = {});

  const OpDef& Def(const std::string& op) const;
  HostDevice& cpu() { return *cpu_; }
  Evaluator& evaluator() { return evaluator_; }

  Registry registry;
  metrics::Counters counters;
  bool fast = false;  // For Apply.

 private:
  std::unique_ptr<HostDevice> cpu_;
  std::unique_ptr<Accelerator> gpu_;
  std::optional<Planner> planner_;  // Made at its first use, when the devices are known.
  BufferPool pool_{*cpu_};
  MemoryBudget budget_{int64_t{2} << 30, pool_, {}};
  HostEvaluator evaluator_{*cpu_, budget_};
  ConstantCopies constants_{*cpu_, budget_};
  Executor executor_{*cpu_, pool_, constants_, counters, true};
};

}  // namespace opmux::test

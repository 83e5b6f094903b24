// Plans and runs batches on the calling thread, with the built-in ops and no scheduler.
#pragma once

#include "kernels/cpu/target.h"
#include "server/engine/executor.h"
#include "tests/support/batch_builder.h"

namespace opmux::test {

// Registers the built-in ops with their kernels, and makes the device that runs them.
std::unique_ptr<Device> SetUpCpu(Registry& registry, cpu::Target target, int threads);

class Runner {
 public:
  // With `guarded`, kernels run under GuardDevice.
  explicit Runner(cpu::Target target = cpu::SupportedTargets().back(), int threads = 1,
                  bool guarded = true);

  absl::StatusOr<Plan> MakePlan(const Batch& batch);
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
  Device& device() { return *device_; }

  Registry registry;
  metrics::Counters counters;
  bool fast = false;  // For Apply.

 private:
  std::unique_ptr<Device> device_;
  KernelCache cache_{counters};
  BufferPool pool_{*device_};
  Executor executor_{pool_, counters, true};
};

}  // namespace opmux::test

#include "tests/support/runner.h"

#include <stdexcept>

#include "kernels/core/status.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/gpu/gpu_device.h"
#include "kernels/gpu/gpu_kernels.h"
#include "kernels/ops/builtin_ops.h"
#include "tests/support/guard_device.h"
#include "tests/support/guard_gpu.h"

namespace opmux::test {
namespace {

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <class T>
T Require(absl::StatusOr<T> value) {
  Require(value.status());
  return *std::move(value);
}

}  // namespace

std::unique_ptr<HostDevice> SetUpCpu(Registry& registry, cpu::Target target, int threads) {
  const std::vector<OpDef> ops = BuiltinOps();
  Require(registry.Register(ops, cpu::CpuKernels(target, ops)));
  return cpu::MakeCpuDevice(target, threads);
}

std::unique_ptr<Accelerator> SetUpGpu(Registry& registry, std::unique_ptr<gpu::Driver> driver,
                                      int64_t memory_budget, int number) {
  const Backend api = driver->info().backend;
  if (number == 0) Require(registry.Register({}, gpu::GpuKernels(api, BuiltinOps())));
  return gpu::MakeGpuDevice(std::move(driver),
                            {absl::StrCat(Name(api), ":", number), memory_budget});
}

Runner::Runner(Target target, int threads, bool guarded)
    : cpu_(guarded ? GuardDevice(SetUpCpu(registry, target.cpu, threads))
                   : SetUpCpu(registry, target.cpu, threads)) {
  if (!target.gpu) return;
  gpu_ = SetUpGpu(registry, Require(OpenDriver(*target.gpu)));
  if (guarded) gpu_ = GuardGpu(std::move(gpu_));
}

Runner::Runner(std::unique_ptr<gpu::Driver> driver) : Runner() {
  gpu_ = SetUpGpu(registry, std::move(driver));
}

absl::StatusOr<Plan> Runner::MakePlan(const Batch& batch, absl::Span<const Pass> passes) {
  if (!planner_) {
    Devices devices = {cpu_.get()};
    if (gpu_ != nullptr) devices.gpus.push_back(gpu_.get());
    planner_.emplace(devices, PlanOptions{.small_elements = 1000, .share_launches = true}, budget_,
                     counters);
  }
  const ReadInput read_input = [&](int input) { return batch.inputs[input].tensor->buffer.get(); };
  if (gpu_ == nullptr)
    return planner_->MakePlan(batch, registry.snapshot(), nullptr, read_input, passes);
  Batch bound = batch;
  bound.device = "gpu";
  return planner_->MakePlan(bound, registry.snapshot(), nullptr, read_input, passes);
}

absl::StatusOr<Outcome> Runner::Run(const Batch& batch, const Plan& plan) {
  const Cancellation never;
  Execution execution(plan, batch, never);
  executor_.Run({&execution, 1});
  return execution.TakeOutcome();
}

absl::StatusOr<Outcome> Runner::Run(const Batch& batch) {
  OPMUX_ASSIGN_OR_RETURN(const Plan plan, MakePlan(batch));
  return Run(batch, plan);
}

std::vector<Outcome> Runner::RunTogether(const std::vector<const Batch*>& batches) {
  const Cancellation never;
  std::deque<Plan> plans;
  std::vector<Execution> executions;
  executions.reserve(batches.size());
  for (const Batch* batch : batches) {
    executions.emplace_back(plans.emplace_back(Require(MakePlan(*batch))), *batch, never);
  }
  executor_.Run(absl::MakeSpan(executions));
  std::vector<Outcome> outcomes;
  outcomes.reserve(batches.size());
  for (Execution& execution : executions) outcomes.push_back(Require(execution.TakeOutcome()));
  return outcomes;
}

const OpDef& Runner::Def(const std::string& op) const {
  return *Require(registry.snapshot()->Resolve(op, ""))->def;
}

absl::StatusOr<std::vector<Values>> Runner::TryApply(const std::string& op,
                                                     const std::vector<Values>& inputs,
                                                     const RawAttrs& attrs) {
  BatchBuilder builder;
  Names in;
  for (const Values& input : inputs) builder.Input(in.emplace_back(absl::StrCat(in.size())), input);
  Names out;
  for (const ArgDef& output : Def(op).outputs) out.push_back(output.name);
  builder.Op(op, in, out, attrs).batch.fast = fast;
  OPMUX_ASSIGN_OR_RETURN(const Outcome outcome, Run(builder.batch));
  std::vector<Values> results;
  for (const Outcome::Result& result : outcome.results) {
    OPMUX_RETURN_IF_ERROR(result.fault.status);
    results.push_back(Values::Unpack(result.tensor));
  }
  return results;
}

Values Runner::Apply(const std::string& op, const std::vector<Values>& inputs,
                     const RawAttrs& attrs) {
  return std::move(Require(TryApply(op, inputs, attrs)).front());
}

}  // namespace opmux::test

#include "server/engine/execution.h"

#include <algorithm>

#include "kernels/core/status.h"

namespace opmux {

Execution::Execution(const Plan& plan, const Batch& batch, const Cancellation& cancellation,
                     InputData data)
    : plan_(plan),
      cancellation_(cancellation),
      explain_(batch.explain),
      values_(plan.graph.values.size()),
      faults_(plan.graph.faults) {
  for (size_t id = 0; id < values_.size(); ++id) {
    const Graph::Value& value = plan.graph.values[id];
    values_[id].fault = value.fault;
    if (value.fault != kNone || value.producer != kNone) continue;
    if (id < data.size() && data[id] != nullptr) {
      values_[id].buffer = std::move(data[id]);
    } else if (id < batch.inputs.size()) {
      values_[id].buffer = batch.inputs[id].tensor->buffer;
    } else {
      values_[id].buffer = Borrow(value.constant.data());
    }
  }
}

void Execution::SetWait(Duration queued, int group_size) {
  queued_ = queued;
  group_size_ = group_size;
}

absl::Span<const Plan::Step> Execution::NextLaunch() const {
  size_t end = next_ + 1;
  while (end < plan_.steps.size() && plan_.steps[end].launch == plan_.steps[next_].launch) ++end;
  return {&plan_.steps[next_], end - next_};
}

bool Execution::PassFaultsOn(const Plan::Step& step) {
  const PreparedKernel& kernel = *step.kernel;
  bool wanted = false;
  for (size_t out = 0; out < step.outputs.size(); ++out) {
    Value& output = values_[step.outputs[out]];
    for (size_t in = 0; in < step.inputs.size() && output.fault == kNone; ++in) {
      if (kernel.dependencies.empty() || ((kernel.dependencies[out] >> in) & 1) != 0) {
        output.fault = values_[step.inputs[in]].fault;
      }
    }
    wanted |= output.fault == kNone;
  }
  return wanted;
}

void Execution::Record(const Plan::Step& step, const LaunchMember& member, double seconds) {
  // A step that ran on what an earlier one failed to give has that one's fault.
  if (step.kernel->gpu != nullptr && !PassFaultsOn(step)) return;
  if (absl::IsCancelled(member.status) || absl::IsDeadlineExceeded(member.status) ||
      absl::IsResourceExhausted(member.status)) {
    Abort(member.status);
  } else if (!member.status.ok()) {
    for (const int id : step.outputs) values_[id].fault = static_cast<int>(faults_.size());
    faults_.push_back(plan_.graph.FaultOf(step.nodes[0], member.status));
  }
  if (!explain_ || step.kernel->transfer) return;
  Outcome::Step& report = steps_.emplace_back();
  report.op_indexes.assign(step.nodes.begin(), step.nodes.end());
  for (const PreparedKernel::Part& part : step.kernel->parts) {
    report.ops.push_back(part.op->def->Id());
    report.approximate |= part.approximate;
  }
  report.device = step.kernel->device->name();
  report.strategy = member.strategy;
  report.group_size = group_size_;
  report.queue_seconds = ToSeconds(queued_);
  report.run_seconds = seconds;
}

void Execution::FinishLaunch(absl::FunctionRef<void(Buffer, int64_t)> retire) {
  const absl::Span<const Plan::Step> steps = NextLaunch();
  for (const Plan::Step& step : steps) {
    for (const Ids* ids : {&step.inputs, &step.outputs}) {
      for (const int id : *ids) {
        if (plan_.last_launch[id] != step.launch || buffer(id) == nullptr) continue;
        retire(std::move(buffer(id)), type(id).bytes());
      }
    }
  }
  next_ += steps.size();
}

absl::StatusOr<Outcome> Execution::TakeOutcome() {
  OPMUX_RETURN_IF_ERROR(status_);
  Outcome outcome = {.steps = std::move(steps_), .warnings = plan_.graph.warnings};
  outcome.results.reserve(plan_.graph.outputs.size());
  for (const int id : plan_.graph.outputs) {
    const Graph::Value& value = plan_.graph.values[id];
    if (values_[id].fault == kNone) {
      outcome.results.push_back({value.name, {}, {value.type, values_[id].buffer}});
    } else {
      outcome.results.push_back({value.name, faults_[values_[id].fault]});
    }
  }
  return outcome;
}

}  // namespace opmux

#include "server/engine/execution.h"

#include <algorithm>

#include "kernels/core/status.h"

namespace opmux {

Execution::Execution(const Plan& plan, const Batch& batch, const Cancellation& cancellation,
                     Bindings bindings)
    : plan_(plan),
      cancellation_(cancellation),
      explain_(batch.explain),
      bindings_(std::move(bindings)),
      values_(plan.graph.values.size()),
      faults_(plan.graph.faults) {
  absl::InlinedVector<Payload::Place, 3>& inputs = bindings_.payload.inputs;
  for (size_t id = 0; id < batch.inputs.size(); ++id) {
    if (!batch.inputs[id].tensor.ok()) continue;
    Buffer& buffer = values_[id].buffer = batch.inputs[id].tensor->buffer;
    if (buffer == nullptr && id < inputs.size()) buffer = std::move(inputs[id].data);
  }
  for (size_t id = batch.inputs.size(); id < values_.size(); ++id) {
    const Graph::Value& value = plan.graph.values[id];
    if (value.constant != nullptr) {
      if (value.gpu == nullptr) values_[id].buffer = value.constant->host.buffer;
    } else if (value.kept != kNone) {
      values_[id].buffer = std::move(bindings_.kept[value.kept]);
    } else if (value.attribute) {
      values_[id].buffer = Borrow(&*value.attribute);
    }
  }
  for (int i = 0; i < std::ssize(bindings_.payload.outputs); ++i) {
    const Plan::Delivery& delivery = plan.deliveries[i];
    if (delivery.step == kNone || std::ranges::binary_search(bindings_.detours, i)) continue;
    values_[delivery.root].buffer = bindings_.payload.outputs[i].data;
  }
}

void Execution::Begin(BufferPool& pool, ConstantCopies& constants) {
  if (plan_.snapshots.empty() && plan_.gpus.empty()) return;
  Abort(cancellation_.Check(Clock::now()));
  for (const int input : plan_.snapshots) {
    Buffer copy = Allocate(type(input).bytes(), pool);
    if (copy != nullptr) std::copy_n(buffer(input).get(), type(input).bytes(), copy.get());
    buffer(input) = std::move(copy);
  }
  for (size_t id = 0; id < values_.size() && status_.ok(); ++id) {
    const Graph::Value& value = plan_.graph.values[id];
    if (value.constant == nullptr || value.gpu == nullptr) continue;
    absl::StatusOr<Buffer> copy = constants.Get(*value.constant, *value.gpu);
    Abort(copy.status());
    if (copy.ok()) values_[id].buffer = *std::move(copy);
  }
}

void Execution::End() {
  for (size_t i = 0; i < bindings_.payload.outputs.size() && status_.ok(); ++i) {
    const Graph::Output& output = plan_.graph.outputs[i];
    const Value& value = values_[output.value];
    std::byte* span = bindings_.payload.outputs[i].data.get();
    if (output.destination != Destination::kShared || output.fault != kNone ||
        value.fault != kNone || value.buffer.get() == span) {
      continue;
    }
    Abort(cancellation_.Check(Clock::now()));
    if (status_.ok()) std::copy_n(value.buffer.get(), type(output.value).bytes(), span);
  }
}

Buffer Execution::Allocate(int64_t bytes, BufferPool& pool) {
  if (bytes == 0 || !status_.ok()) return nullptr;
  Buffer made = pool.Allocate(bytes);
  if (made == nullptr) {
    Abort(absl::ResourceExhaustedError(absl::StrCat("the system cannot allocate ",
                                                    FormatBytes(static_cast<double>(bytes)),
                                                    "; lower --memory_budget to what it has")));
  }
  return made;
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
  if (faults_.empty()) return true;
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

void Execution::WipeFailedInputs(const Plan::Step& step) {
  if (faults_.empty()) return;
  for (const int id : step.inputs) {
    if (values_[id].fault != kNone) std::fill_n(buffer(id).get(), type(id).bytes(), std::byte{0});
  }
}

void Execution::Record(const Plan::Step& step, const LaunchMember& member, double seconds) {
  const Graph& graph = plan_.graph;
  // A step that ran on what an earlier one failed to give has that one's fault.
  if (step.kernel->gpu != nullptr && !PassFaultsOn(step)) return;
  if (member.status.ok() && !explain_) return;
  if (absl::IsCancelled(member.status) || absl::IsDeadlineExceeded(member.status) ||
      absl::IsResourceExhausted(member.status)) {
    Abort(member.status);
  } else if (!member.status.ok()) {
    for (const int id : step.outputs) values_[id].fault = static_cast<int>(faults_.size());
    faults_.push_back(step.nodes[0] == kNone
                          ? Fault{member.status}
                          : graph.FaultAt(graph.nodes[step.nodes[0]].site, member.status));
  }
  if (!explain_ || step.kernel->transfer) return;
  Outcome::Step& report = steps_.emplace_back();
  for (const int node : step.nodes)
    report.op_indexes.push_back(graph.OpIndex(graph.nodes[node].site));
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
  const Graph& graph = plan_.graph;
  Outcome outcome = {{}, std::move(steps_), graph.warnings, graph.versions};
  outcome.results.resize(graph.outputs.size());
  for (Outcome::Result* result = outcome.results.data();
       const Graph::Output& output : graph.outputs) {
    result->name = output.name;
    result->destination = output.destination;
    if (const int fault = output.fault != kNone ? output.fault : values_[output.value].fault;
        fault != kNone) {
      result->fault = faults_[fault];
    } else {
      result->tensor.type = type(output.value);
      if (output.destination != Destination::kShared) result->tensor.buffer = buffer(output.value);
    }
    ++result;
  }
  return outcome;
}

}  // namespace opmux

#include "server/execute/execution.h"

#include <algorithm>

#include "kernels/core/status.h"

namespace opmux {

Execution::Execution(const Plan& plan, const Batch& batch, const Cancellation& cancellation,
                     Bindings bindings)
    : plan_(plan),
      batch_(batch),
      cancellation_(cancellation),
      bindings_(std::move(bindings)),
      buffers_(plan.values.size()) {}

void Execution::Begin(BufferPool& pool, ConstantCopies& constants) {
  if (!plan_.snapshots.empty() || !plan_.gpus.empty() || !plan_.packings.empty()) {
    Abort(cancellation_.Check(Clock::now()));
  }
  arena_results_ = Allocate(plan_.arena_result_bytes, pool);
  arena_work_ = Allocate(plan_.arena_work_bytes, pool);
  if (!status_.ok()) return;
  BindValues(constants);
  for (const int input : plan_.snapshots) {
    const int64_t bytes = plan_.values[input].bytes;
    Buffer copy = Allocate(bytes, pool);
    if (copy != nullptr) std::copy_n(buffers_[input].get(), bytes, copy.get());
    buffers_[input] = std::move(copy);
  }
  for (const auto& [constant, packing] : plan_.packings) {
    packed_.push_back(constants.Packed(*constant, packing));
  }
}

void Execution::BindValues(ConstantCopies& constants) {
  std::ranges::move(bindings_.inputs, buffers_.begin());
  for (size_t id = 0; id < batch_.inputs.size(); ++id) {
    if (buffers_[id] != nullptr || !batch_.inputs[id].tensor.ok()) continue;
    buffers_[id] = batch_.inputs[id].tensor->buffer;
  }
  for (size_t id = batch_.inputs.size(); id < buffers_.size(); ++id) {
    const Plan::Value& value = plan_.values[id];
    if (value.home == Plan::Home::kArena) {
      if (value.bytes > 0) buffers_[id] = Borrow(InArena(value.offset));
    } else if (value.home != Plan::Home::kGiven) {
      continue;
    } else if (value.kept != kNone) {
      buffers_[id] = std::move(bindings_.kept[value.kept]);
    } else if (value.attribute) {
      buffers_[id] = Borrow(&*value.attribute);
    } else if (value.constant != nullptr && value.gpu == nullptr) {
      buffers_[id] = value.constant->host().buffer;
    } else if (value.constant != nullptr && status_.ok()) {
      absl::StatusOr<Buffer> copy = constants.OnGpu(*value.constant, *value.gpu);
      Abort(copy.status());
      if (copy.ok()) buffers_[id] = *std::move(copy);
    }
  }
  for (int i = 0; i < std::ssize(bindings_.spans); ++i) {
    const Plan::Output& output = plan_.outputs[i];
    if (output.step == kNone || std::ranges::binary_search(bindings_.staged_outputs, i)) continue;
    buffers_[plan_.values[output.value].root] = Borrow(bindings_.spans[i]);
  }
}

void Execution::End() {
  for (size_t i = 0; i < bindings_.spans.size() && status_.ok(); ++i) {
    const Plan::Output& output = plan_.outputs[i];
    const std::byte* result = buffers_[output.value].get();
    if (result == bindings_.spans[i] || output.destination != Destination::kShared ||
        output.fault != kNone || FaultOf(output) != kNone) {
      continue;
    }
    Abort(cancellation_.Check(Clock::now()));
    if (status_.ok()) std::copy_n(result, plan_.values[output.value].bytes, bindings_.spans[i]);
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

bool Execution::SpreadFaults(const Plan::Step& step) {
  const PreparedKernel& kernel = *step.kernel;
  bool wanted = false;
  for (size_t out = 0; out < step.outputs.size(); ++out) {
    int& fault = value_faults_[step.outputs[out]];
    for (size_t in = 0; in < step.inputs.size() && fault == kNone; ++in) {
      if (kernel.dependencies.empty() || ((kernel.dependencies[out] >> in) & 1) != 0) {
        fault = value_faults_[step.inputs[in]];
      }
    }
    wanted |= fault == kNone;
  }
  // A failed value's buffer holds whatever was there before, perhaps another client's data. The
  // step would compute on that, and may write the result into shared memory.
  for (const int id : step.inputs) {
    if (!wanted || kernel.gpu != nullptr || value_faults_[id] == kNone) continue;
    std::fill_n(buffers_[id].get(), plan_.values[id].bytes, std::byte{0});
  }
  return wanted;
}

void Execution::RecordInFull(const Plan::Step& step, const LaunchMember& member, double seconds) {
  const Graph& graph = plan_.graph;
  // A GPU may have run this step on the output of an earlier one that turned out to fail.
  if (step.kernel->gpu != nullptr && !PassFaultsOn(step)) return;
  if (absl::IsCancelled(member.status) || absl::IsDeadlineExceeded(member.status) ||
      absl::IsResourceExhausted(member.status)) {
    Abort(member.status);
  } else if (!member.status.ok()) {
    value_faults_.resize(buffers_.size(), kNone);
    for (const int id : step.outputs) value_faults_[id] = static_cast<int>(faults_.size());
    faults_.push_back(step.first_node == kNone
                          ? Fault{member.status}
                          : graph.FaultAt(graph.nodes[step.first_node].site, member.status));
  }
  if (!explain_ || step.kernel->transfer) return;
  Outcome::Step& report = steps_.emplace_back();
  for (int node = step.first_node; const PreparedKernel::Part& part : step.kernel->parts) {
    const Graph::Site site = graph.nodes[node++].site;
    report.op_indexes.push_back(graph.OpIndex(site));
    if (site.label != nullptr && std::ranges::count(report.nodes, *site.label) == 0) {
      report.nodes.push_back(*site.label);
    }
    report.ops.push_back(part.op->def->Id());
    report.approximate |= part.approximate;
  }
  report.device = step.kernel->device->name();
  report.strategy = member.strategy;
  report.run_seconds = seconds;
}

void Execution::FinishLaunch(absl::FunctionRef<void(Buffer, int64_t)> retire) {
  for (const int id : plan_.launches[next_++].released) {
    if (buffers_[id] == nullptr) continue;
    retire(std::move(buffers_[id]), plan_.values[id].root == id ? plan_.values[id].bytes : 0);
  }
}

int Execution::FaultOf(const Plan::Output& output) const {
  return value_faults_.empty() ? kNone : value_faults_[output.value];
}

absl::StatusOr<Outcome> Execution::TakeOutcome(bool brief) {
  arena_work_ = nullptr;
  OPMUX_RETURN_IF_ERROR(status_);
  const Graph& graph = plan_.graph;
  Outcome outcome = {{}, std::move(steps_), graph.warnings, graph.versions, batch_.readable};
  brief = brief && std::ranges::none_of(plan_.outputs, [this](const Plan::Output& output) {
            return output.fault != kNone || FaultOf(output) != kNone;
          });
  if (!brief) outcome.results.reserve(plan_.outputs.size());
  for (const Plan::Output& output : plan_.outputs) {
    if (brief && output.destination == Destination::kShared) continue;
    Outcome::Result& result = outcome.results.emplace_back();
    result.name = output.name;
    result.destination = output.destination;
    if (output.fault != kNone) {
      result.fault = graph.faults[output.fault];
    } else if (FaultOf(output) != kNone) {
      result.fault = faults_[FaultOf(output)];
    } else {
      result.tensor.type = *plan_.values[output.value].type;
      if (output.destination == Destination::kShared) continue;
      const Buffer& buffer = buffers_[output.value];
      const bool in_arena = plan_.RootOf(output.value).home == Plan::Home::kArena;
      result.tensor.buffer = in_arena ? Buffer(arena_results_, buffer.get()) : buffer;
    }
  }
  return outcome;
}

}  // namespace opmux

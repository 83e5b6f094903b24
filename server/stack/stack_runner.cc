#include "server/stack/stack_runner.h"

namespace opmux {
namespace {

const ModelCall::Verdict& VerdictOf(const StackRunner::Member& member) {
  return member.planned->call->found;
}

void CopyBlocks(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride,
                int64_t blocks, int64_t bytes) {
  for (int64_t i = 0; i < blocks; ++i)
    std::copy_n(from + i * from_stride, bytes, to + i * to_stride);
}

absl::Status OutOfMemory() { return absl::ResourceExhaustedError("the system is out of memory"); }

bool LeavesTimeToPlan(Time deadline) {
  return deadline - std::chrono::milliseconds(250) > Clock::now();
}

bool SameGpus(const Plan& a, const Plan& b) {
  return std::ranges::equal(a.gpus, b.gpus, {}, &Plan::GpuUse::gpu, &Plan::GpuUse::gpu);
}

// The proof implies it. Without it, a caller could get the bytes of another.
bool OutputsFit(const StackRunner::Member& member, const Plan& stacked, int64_t rows) {
  const ModelCall::Verdict& verdict = VerdictOf(member);
  const Plan& own = member.planned->plan;
  for (size_t i = 0; i < own.outputs.size(); ++i) {
    const Plan::Value& part = own.values[own.outputs[i].value];
    const Plan::Value& all = stacked.values[stacked.outputs[verdict.outputs[i]].value];
    const bool whole = verdict.kind->outputs[verdict.outputs[i]].blocks == 0;
    const int64_t bytes = whole ? all.bytes : all.bytes / rows * verdict.rows;
    if (part.type->dtype != all.type->dtype || part.bytes != bytes) return false;
  }
  return true;
}

}  // namespace

std::vector<absl::StatusOr<Outcome>> StackRunner::Run(absl::Span<const Member> members,
                                                      absl::string_view scalars) {
  const StackKind& kind = *VerdictOf(members[0]).kind;
  int64_t rows = 0;
  Time deadline = Time::max();
  for (const Member& member : members) {
    rows += VerdictOf(member).rows;
    deadline = std::min(deadline, member.cancellation->deadline());
  }
  const PlanCache::Planned stacked = PlanFor(kind, rows, LeavesTimeToPlan(deadline));
  if (stacked == nullptr) return {};
  const Plan& plan = stacked->plan;

  double lacking = plan.peak_bytes;
  for (size_t i = 0; i < kind.inputs.size(); ++i) {
    lacking += static_cast<double>(BufferPool::SizeFor(plan.values[i].bytes));
  }
  absl::InlinedVector<const Cancellation*, 16> callers;
  bool explain = false;
  for (const Member& member : members) {
    const Plan& own = member.planned->plan;
    if (!SameGpus(own, plan) || !OutputsFit(member, plan, rows)) return {};
    lacking -= own.peak_bytes - own.result_bytes;
    callers.push_back(member.cancellation);
    explain |= member.planned->batch->explain;
  }
  Reservation more(parts_.budget);
  if (lacking > 0 && !(more.Need(lacking).ok() && more.TryClaim())) return {};

  const std::optional<Outcome> all =
      Execute(kind, rows, *stacked, Cancellation(callers), Join(members, scalars, plan), explain);
  if (!all) return {};
  parts_.counters[metrics::Event::kLaunchSaved].Add((members.size() - 1) * plan.launches.size());

  std::vector<absl::StatusOr<Outcome>> outcomes;
  outcomes.reserve(members.size());
  for (int64_t first = 0; const Member& member : members) {
    // Some may have been written in place by now, so from here on none must run again.
    try {
      outcomes.push_back(PartOf(*all, member, first, rows));
    } catch (const std::bad_alloc&) {
      outcomes.emplace_back(OutOfMemory());
    }
    first += VerdictOf(member).rows;
  }
  return outcomes;
}

// The call has claimed the memory for running whole, which is more than this takes.
std::optional<absl::StatusOr<Outcome>> StackRunner::RunInSlices(const Member& call) {
  const ModelCall::Verdict& verdict = VerdictOf(call);
  const StackKind& kind = *verdict.kind;
  const Plan& own = call.planned->plan;
  Outcome all = {.results = std::vector<Outcome::Result>(kind.outputs.size())};
  for (int64_t first = 0, rows = 0; first < verdict.rows; first += rows) {
    const int64_t left = verdict.rows - first;
    rows = left < 2 * verdict.rows_per_slice ? left : verdict.rows_per_slice;
    const PlanCache::Planned slice =
        PlanFor(kind, rows, LeavesTimeToPlan(call.cancellation->deadline()));
    if (slice == nullptr || !OutputsFit(call, slice->plan, rows)) return std::nullopt;
    const std::optional<Outcome> part =
        Execute(kind, rows, *slice, *call.cancellation, Slice(call, first, rows),
                call.planned->batch->explain);
    if (!part) return std::nullopt;
    all.steps.insert(all.steps.end(), part->steps.begin(), part->steps.end());
    for (size_t i = 0; const int output : verdict.outputs) {
      const int64_t bytes = own.values[own.outputs[i++].value].bytes;
      if (bytes == 0) continue;
      Buffer& whole = all.results[output].tensor.buffer;
      if (first == 0 && (whole = parts_.pool.Allocate(bytes)) == nullptr) return std::nullopt;
      const std::byte* from = part->results[output].tensor.buffer.get();
      if (const int64_t blocks = kind.outputs[output].blocks; blocks == 0) {
        std::copy_n(from, bytes, whole.get());
      } else {
        const int64_t row = bytes / blocks / verdict.rows;
        CopyBlocks(whole.get() + first * row, bytes / blocks, from, rows * row, blocks, rows * row);
      }
    }
  }
  try {
    return PartOf(all, call, 0, verdict.rows);
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

std::optional<Outcome> StackRunner::Execute(const StackKind& kind, int64_t rows,
                                            const PlannedBatch& planned,
                                            const Cancellation& cancellation,
                                            std::optional<Bindings> bindings, bool explain) {
  if (!bindings) return std::nullopt;
  Execution execution(planned.plan, *planned.batch, cancellation, *std::move(bindings));
  if (explain) execution.Explain();
  parts_.executor.Run({&execution, 1});
  absl::StatusOr<Outcome> outcome = execution.TakeOutcome();
  if (!outcome.ok() || outcome->FirstFailure() != nullptr) return std::nullopt;
  kind.cost->Observe(rows, execution.busy_seconds());
  return *std::move(outcome);
}

PlanCache::Planned StackRunner::PlanFor(const StackKind& kind, int64_t rows, bool may_wait) {
  const uint64_t epoch = plans_.epoch();
  const std::shared_ptr<const RegistrySnapshot> registry = parts_.registry.snapshot();
  std::string key = absl::StrCat(rows, " ", kind.key);
  PlanCache::Planned found = plans_.Find(key);
  if (found != nullptr && found->IsCurrent(*registry)) return found;
  if (!may_wait || rows > kind.cost->allowed()) return nullptr;
  if (!kind.Check(rows, parts_.registry, parts_.planner.evaluator()).ok()) {
    kind.cost->Forbid(rows);
    return nullptr;
  }
  LoneCall call = kind.CallWith(rows, parts_.registry);
  auto made = std::make_shared<PlannedBatch>();
  made->batch = std::make_shared<Batch>(std::move(call.batch));
  absl::StatusOr<Plan> plan =
      parts_.planner.MakePlan(*made->batch, call.scope, nullptr, LoneCall::NoElements);
  if (!plan.ok()) {
    kind.cost->Forbid(rows);
    return nullptr;
  }
  made->plan = *std::move(plan);
  const Graph& graph = made->plan.graph;
  made->own_bytes = 4096 + graph.literal_bytes + 512 * std::ssize(graph.values);
  // The plan of a version that has been replaced would keep its weights.
  if (registry->Exactly(kind.op->def->name, kind.op->def->version) == kind.op) {
    plans_.Add(std::move(key), made, epoch);
  }
  return made;
}

std::optional<Bindings> StackRunner::Join(absl::Span<const Member> members,
                                          absl::string_view scalars, const Plan& plan) {
  const StackKind& kind = *VerdictOf(members[0]).kind;
  Bindings bindings;
  bindings.inputs.resize(kind.inputs.size());
  for (size_t i = 0; i < kind.inputs.size(); ++i) {
    const int64_t bytes = plan.values[i].bytes;
    if (bytes == 0) continue;
    std::byte* to = (bindings.inputs[i] = parts_.pool.Allocate(bytes)).get();
    if (to == nullptr) return std::nullopt;
    const int64_t blocks = kind.InputLayout(i).blocks;
    if (blocks == 0) {
      scalars.remove_prefix(scalars.copy(reinterpret_cast<char*>(to), bytes));
      continue;
    }
    for (const Member& member : members) {
      const int64_t size = kind.inputs[i].bytes() / blocks * VerdictOf(member).rows;
      CopyBlocks(to, bytes / blocks, InputOf(*member.planned, *member.bindings, i), size, blocks,
                 size);
      to += size;
    }
  }
  return bindings;
}

std::optional<Bindings> StackRunner::Slice(const Member& call, int64_t first_row, int64_t rows) {
  const ModelCall::Verdict& verdict = VerdictOf(call);
  const StackKind& kind = *verdict.kind;
  Bindings bindings;
  for (size_t i = 0; i < kind.inputs.size(); ++i) {
    const std::byte* from = InputOf(*call.planned, *call.bindings, i);
    const int64_t blocks = kind.InputLayout(i).blocks;
    const int64_t row = blocks == 0 ? 0 : kind.inputs[i].bytes() / blocks;
    if (blocks <= 1) {
      bindings.inputs.push_back(Borrow(from + first_row * row));
      continue;
    }
    std::byte* to = bindings.inputs.emplace_back(parts_.pool.Allocate(blocks * rows * row)).get();
    if (to == nullptr) return std::nullopt;
    CopyBlocks(to, rows * row, from + first_row * row, verdict.rows * row, blocks, rows * row);
  }
  return bindings;
}

absl::StatusOr<Outcome> StackRunner::PartOf(const Outcome& all, const Member& member,
                                            int64_t first_row, int64_t rows) {
  // A caller that no longer waits may be using its shared memory for something else.
  OPMUX_RETURN_IF_ERROR(member.cancellation->Check(Clock::now()));
  const auto& [batch, plan] = std::tie(*member.planned->batch, member.planned->plan);
  const ModelCall::Verdict& verdict = VerdictOf(member);
  Outcome outcome = {{}, {}, plan.graph.warnings, plan.graph.versions, batch.readable};
  if (batch.explain) outcome.steps = all.steps;
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const Plan::Output& output = plan.outputs[i];
    const Plan::Value& value = plan.values[output.value];
    const bool shared = output.destination == Destination::kShared;
    Buffer own = shared || value.bytes == 0 ? nullptr : parts_.pool.Allocate(value.bytes);
    std::byte* to = shared ? member.bindings->spans[i] : own.get();
    if (to == nullptr && value.bytes > 0) throw std::bad_alloc();
    const std::byte* from = all.results[verdict.outputs[i]].tensor.buffer.get();
    if (const int64_t blocks = verdict.kind->outputs[verdict.outputs[i]].blocks; blocks == 0) {
      std::copy_n(from, value.bytes, to);
    } else {
      const int64_t size = value.bytes / blocks;
      const int64_t row = size / verdict.rows;
      CopyBlocks(to, size, from + first_row * row, rows * row, blocks, size);
    }
    if (shared && member.brief) continue;
    outcome.results.push_back({output.name, {}, {*value.type, std::move(own)}, output.destination});
  }
  return outcome;
}

}  // namespace opmux

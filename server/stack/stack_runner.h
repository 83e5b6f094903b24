// Runs calls of one StackKind as one: it joins their inputs, runs a plan for all their rows, and
// hands each its part of the outputs. It also runs one large call as several. Thread-safe.
#pragma once

#include "server/execute/executor.h"
#include "server/plan/planner.h"
#include "server/stack/model_call.h"

namespace opmux {

class StackRunner {
 public:
  // All that they refer to outlives it.
  struct Parts {
    const Registry& registry;
    Planner& planner;
    const Executor& executor;
    BufferPool& pool;
    MemoryBudget& budget;
    metrics::Counters& counters;
  };

  // Its memory has been claimed, as for a run alone.
  struct Member {
    const PlannedBatch* planned;
    const Bindings* bindings;
    const Cancellation* cancellation;
    bool brief;  // As for Execution::TakeOutcome.
  };

  // The plans of stacks have a cache of their own, so that they push out no caller's plan.
  StackRunner(const Parts& parts, int64_t cache_bytes) : parts_(parts), plans_(cache_bytes) {}

  // Gives each member's outcome. `scalars` is what ScalarsOf gave for all of them. If it gives
  // none, as when one has a bad index, memory is short or a deadline is too near to plan first,
  // nothing was written and each must run alone.
  std::vector<absl::StatusOr<Outcome>> Run(absl::Span<const Member> members,
                                           absl::string_view scalars);

  // For a call whose verdict has rows_per_slice. If it gives nothing, for the same causes, nothing
  // was written and the call must run whole.
  std::optional<absl::StatusOr<Outcome>> RunInSlices(const Member& call);

  // Makes the plan for a stack, if it has none yet.
  void PlanAhead(const StackKind& kind, int64_t rows) { PlanFor(kind, rows, /*may_wait=*/true); }

  void DropPlans(absl::FunctionRef<bool(const Plan&)> which) { plans_.Drop(which); }

 private:
  PlanCache::Planned PlanFor(const StackKind& kind, int64_t rows, bool may_wait);
  std::optional<Bindings> Join(absl::Span<const Member> members, absl::string_view scalars,
                               const Plan& plan);
  std::optional<Bindings> Slice(const Member& call, int64_t first_row, int64_t rows);
  std::optional<Outcome> Execute(const StackKind& kind, int64_t rows, const PlannedBatch& planned,
                                 const Cancellation& cancellation, std::optional<Bindings> bindings,
                                 bool explain);
  absl::StatusOr<Outcome> PartOf(const Outcome& all, const Member& member, int64_t first_row,
                                 int64_t rows);

  const Parts parts_;
  PlanCache plans_;
};

}  // namespace opmux

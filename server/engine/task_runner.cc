#include "server/engine/task_runner.h"

#include "server/engine/guarded.h"

namespace opmux {
namespace {

using metrics::Event;

bool IsBrief(const Job& job) { return std::holds_alternative<PreparedRequest>(*job.request); }

StackRunner::Member MemberOf(const Job& job) {
  return {job.admitted.planned.get(), &job.admitted.bindings, &job.cancellation, IsBrief(job)};
}

}  // namespace

void TaskRunner::Run(const Task& task) const {
  if (task.tickets.size() == 1 && RunInSlices(JobOf(*task.tickets[0]), task.group_size)) return;
  if (!task.stack || task.tickets.size() == 1) return RunSideBySide(task.tickets, task.group_size);
  if (RunAsStack(task)) return;
  const auto kind = JobOf(*task.tickets[0]).admitted.planned->call->found.kind;
  int64_t rows = 0;
  for (const std::shared_ptr<Ticket>& ticket : task.tickets) {
    rows += ticket->work->stackable->rows;
    RunSideBySide({&ticket, 1}, 0);
  }
  // A deadline may have left no time for that.
  Guarded([&] {
    stacks_.PlanAhead(*kind, rows);
    return absl::OkStatus();
  }).IgnoreError();
}

bool TaskRunner::RunAsStack(const Task& task) const {
  const int64_t calls = std::ssize(task.tickets);
  Shared run = {Clock::now(), {}, task.group_size, calls, {.calls = calls, .rows = 0}};
  auto outcomes = Guarded([&]() -> absl::StatusOr<std::vector<absl::StatusOr<Outcome>>> {
    absl::InlinedVector<StackRunner::Member, 16> members;
    for (const std::shared_ptr<Ticket>& ticket : task.tickets) {
      const Job& job = JobOf(*ticket);
      members.push_back(MemberOf(job));
      run.stack.rows += job.work->stackable->rows;
    }
    return stacks_.Run(members, task.tickets[0]->work->stackable->scalars);
  });
  if (!outcomes.ok() || outcomes->empty()) return false;
  run.time = Clock::now() - run.start;
  JobOf(*task.tickets[0]).model->CountRun(calls, run.stack.rows, run.time);
  for (size_t i = 0; const std::shared_ptr<Ticket>& ticket : task.tickets) {
    Finish(JobOf(*ticket), std::move((*outcomes)[i++]), run);
  }
  return true;
}

bool TaskRunner::RunInSlices(Job& job, int group_size) const {
  const ModelCall* call = job.admitted.planned->call.get();
  const ModelCall::Verdict* verdict = call == nullptr ? nullptr : call->verdict();
  if (verdict == nullptr || verdict->rows_per_slice == 0) return false;
  Shared run = {Clock::now(), {}, group_size, 1, {.rows = verdict->rows}};
  auto outcome = Guarded([&]() -> absl::StatusOr<std::optional<absl::StatusOr<Outcome>>> {
    return stacks_.RunInSlices(MemberOf(job));
  });
  if (!outcome.ok() || !*outcome) return false;
  run.time = Clock::now() - run.start;
  job.model->CountRun(1, verdict->rows, run.time);
  Finish(job, **std::move(outcome), run);
  return true;
}

void TaskRunner::RunSideBySide(Tickets tickets, int group_size) const {
  Shared run = {Clock::now(), {}, group_size, std::ssize(tickets)};
  std::vector<Execution> executions;
  std::vector<PlanCache::Planned> unexamined;
  const absl::Status status = Guarded([&] {
    executions.reserve(tickets.size());
    for (const std::shared_ptr<Ticket>& ticket : tickets) {
      Job& job = JobOf(*ticket);
      const PlanCache::Planned& planned = job.admitted.planned;
      executions.emplace_back(planned->plan, *planned->batch, job.cancellation,
                              std::move(job.admitted.bindings));
      if (planned->call != nullptr && !planned->call->examined) unexamined.push_back(planned);
    }
    executor_.Run(absl::MakeSpan(executions));
    return absl::OkStatus();
  });
  run.time = Clock::now() - run.start;
  for (size_t i = 0; i < tickets.size(); ++i) {
    Job& job = JobOf(*tickets[i]);
    absl::StatusOr<Outcome> outcome =
        status.ok() ? Guarded([&] { return executions[i].TakeOutcome(IsBrief(job)); }) : status;
    const PlanCache::Planned& planned = job.admitted.planned;
    if (planned->call != nullptr && std::ranges::count(unexamined, planned) == 0) {
      const ModelCall::Verdict& verdict = planned->call->found;
      job.model->CountRun(1, run.stack.rows = verdict.rows, run.time / run.jobs);
      if (verdict.kind != nullptr && outcome.ok() && outcome->FirstFailure() == nullptr) {
        verdict.kind->cost->Observe(verdict.rows, executions[i].busy_seconds());
      }
    }
    Finish(job, std::move(outcome), run);
  }
  // Only now, so that a lone caller never waits for the proof.
  for (const PlanCache::Planned& planned : unexamined) {
    finder_.Examine(*planned);
    planned->call->counters->CountRun(1, planned->call->found.rows, run.time / run.jobs);
  }
}

void TaskRunner::Finish(Job& job, absl::StatusOr<Outcome> outcome, const Shared& run) const {
  const Duration queued = run.start - job.work->ready;
  counters_.queue_seconds.Observe(ToSeconds(queued));
  counters_[Event::kQueueNanosecond].Add(queued);
  counters_[run.group_size > 0 ? Event::kBatchedOp : Event::kUnbatchedOp].Add(job.work->ops);
  counters_[Event::kBatchRun].Add();
  job.client->nanoseconds.Add(run.time / run.jobs);
  RunFacts facts = {.queued = queued, .ran = run.time};
  if (const ModelCall* call = job.admitted.planned->call.get()) {
    const bool failed = !outcome.ok() || outcome->FirstFailure() != nullptr;
    call->counters->CountCall(run.start, queued, run.time, failed);
    facts.model = call->op->def;
  }
  job.responder->NoteRun(std::move(facts));
  if (outcome.ok()) job.memory.Shrink(job.admitted.bytes_after_run);
  if (outcome.ok() && job.admitted.planned->batch->explain) Explain(job, run, *outcome);
  answer_(job, std::move(outcome));
}

void TaskRunner::Explain(const Job& job, const Shared& run, Outcome& outcome) const {
  for (Outcome::Step& step : outcome.steps) {
    step.group_size = run.group_size;
    step.queue_seconds = ToSeconds(run.start - job.work->ready);
  }
  const ModelCall* call = job.admitted.planned->call.get();
  const ModelCall::Verdict* verdict = call == nullptr ? nullptr : call->verdict();
  if (verdict == nullptr) return;
  Outcome::Stack& stack = outcome.stack.emplace(run.stack);
  stack.obstacle = verdict->obstacle;
  if (verdict->kind == nullptr) return;
  stack.row_axes = verdict->kind->axes;
  if (!batching_.enabled) {
    stack.obstacle = "the daemon has --batch_enabled=false";
  } else if (verdict->rows >= batching_.max_rows) {
    stack.obstacle = absl::StrCat("its ", verdict->rows, " rows fill --batch_max_rows");
  }
}

}  // namespace opmux

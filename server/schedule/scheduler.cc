#include "server/schedule/scheduler.h"

#include "kernels/core/status.h"
#include "server/schedule/displacement.h"

namespace opmux {

using metrics::Flush;

// About what it would cost to hand work to another thread, and its reply back.
constexpr double kCheapSeconds = 100e-6;

// What a newcomer may have to wait, so that a lone caller of a small model is spared that cost.
constexpr double kCheapAloneSeconds = 3e-3;

Scheduler::Scheduler(const Devices& devices, const BatcherOptions& batching, int threads,
                     int64_t max_queued, metrics::Counters& counters)
    : batching_(batching), threads_(threads), max_queued_(max_queued), counters_(counters) {
  pools_.emplace_back(nullptr, threads, batching);
  for (Accelerator* gpu : devices.gpus) pools_.emplace_back(gpu, gpu->threads(), batching);
}

absl::Status Scheduler::CheckRoom() const {
  if (queued_ < max_queued_) return absl::OkStatus();
  return RefusedForNow(
      absl::StrCat("the queue is full, at ", max_queued_, " batches (--max_queued)"));
}

absl::Status Scheduler::QueueForPlanning(const std::shared_ptr<Ticket>& ticket) {
  const Lock lock(mutex_);
  OPMUX_RETURN_IF_ERROR(CheckRoom());
  ++queued_;
  ticket->rank = Rank::Of(Clock::now(), ticket->priority, 0, ++sequence_);
  unplanned_.Push({.tickets = {ticket},
                   .client = ticket->client.get(),
                   .priority = ticket->priority,
                   .rank = *ticket->rank});
  cpu().wake.notify_one();
  return absl::OkStatus();
}

absl::Status Scheduler::Schedule(const std::shared_ptr<Ticket>& ticket, Submitter submitter,
                                 Tasks& run_here) {
  const Ticket::Work& work = *ticket->work;
  const Time now = work.ready;
  Pool& pool = PoolOf(work.gpu);
  Tasks* here = submitter == Submitter::kWorker ? nullptr : &run_here;
  Lock lock(mutex_);
  if (submitter != Submitter::kWorker) OPMUX_RETURN_IF_ERROR(CheckRoom());
  ++queued_;
  if (batching_.enabled && work.stackable && work.stackable->rows < batching_.max_rows) {
    ticket->alone = submitter == Submitter::kAlone;
    pool.gathering.Add(ticket);
    if (work.flush) CloseAll(now, here);
  } else if (batching_.enabled && work.small && work.ops > 0 && work.ops < batching_.max_size &&
             ticket->memory.TryClaim()) {
    if (!pool.GroupHasRoomFor(*ticket)) CloseGroup(pool, Flush::kFull, now, here);
    pool.AddToGroup(ticket, /*overlaps=*/grouped_++ > 0);
    if (work.flush) CloseAll(now, here);
  } else {
    if (work.flush) CloseAll(now, here);
    Dispatch(pool, {.tickets = {ticket}, .gpu_bytes = work.gpu_bytes}, now, here);
  }
  CloseDueGroups(now, submitter == Submitter::kPolling, here);
  UnlockAndWatchGroups(lock, submitter == Submitter::kPolling);
  return absl::OkStatus();
}

bool Scheduler::Poll(bool more_ready, Tasks& run_here) {
  Lock lock(mutex_);
  if (NextGroupDeadline() == Time::max()) return false;
  CloseDueGroups(Clock::now(), more_ready, &run_here);
  return UnlockAndWatchGroups(lock, more_ready);
}

// Some thread must watch an open group's deadline. Returns true if that is the polling caller, and
// otherwise wakes a worker for it.
bool Scheduler::UnlockAndWatchGroups(Lock& lock, bool more_ready) {
  const bool open = NextGroupDeadline() != Time::max();
  lock.unlock();
  if (open && !more_ready) cpu().wake.notify_one();
  return open && more_ready;
}

void Scheduler::CloseAll(Time now, Tasks* run_here) {
  for (Pool& pool : pools_) {
    if (pool.gathering.size() > 0) ReleaseCalls(pool, Flush::kRequested, now, run_here);
    if (pool.HasGroup()) CloseGroup(pool, Flush::kRequested, now, run_here);
  }
}

void Scheduler::CloseDueGroups(Time now, bool more_ready, Tasks* run_here) {
  for (Pool& pool : pools_) {
    if (pool.gathering.size() > 0) {
      const std::optional<Flush> reason =
          draining_ ? Flush::kDrain : pool.gathering.Due(now, more_ready);
      if (reason) ReleaseCalls(pool, *reason, now, run_here);
    }
    if (!pool.HasGroup()) continue;
    const bool on_cpu = pool.gpu() == nullptr;
    const bool busy = on_cpu ? cpu_workers_at_work() >= threads_ : !pool.running.empty();
    const std::optional<Flush> reason =
        draining_ ? Flush::kDrain : pool.batcher().Due(now, {more_ready, busy, on_cpu});
    if (reason) CloseGroup(pool, *reason, now, run_here);
  }
}

void Scheduler::CloseGroup(Pool& pool, Flush reason, Time now, Tasks* run_here) {
  Task task = pool.CloseGroup();
  counters_[reason].Add();
  counters_.group_size.Observe(task.group_size);
  Dispatch(pool, std::move(task), now, run_here);
}

void Scheduler::ReleaseCalls(Pool& pool, Flush reason, Time now, Tasks* run_here) {
  Gathering::Tickets calls = pool.gathering.Release();
  double seconds = 0;
  for (const std::shared_ptr<Ticket>& call : calls) {
    seconds += call->work->stackable->quick_to_plan ? call->work->seconds : kCheapSeconds;
  }
  const bool together = calls.size() > 1 && run_here != nullptr && pool.gpu() == nullptr &&
                        seconds < kCheapSeconds && pool.waiting.empty();
  for (std::shared_ptr<Ticket>& call : calls) {
    Task task = {.gpu_bytes = call->work->gpu_bytes, .stack = reason};
    task.tickets.push_back(std::move(call));
    if (calls.size() == 1) return Dispatch(pool, std::move(task), now, run_here);
    Appraise(task, now);
    Enqueue(pool, std::move(task));
  }
  while (together && !pool.waiting.empty() && pool.waiting.front().tickets[0]->memory.TryClaim()) {
    CountOut(run_here->emplace_back(pool.Take(pool.waiting.front(), now)));
  }
  WakeForWaiting(pool, now);
}

void Scheduler::Appraise(Task& task, Time now) {
  task.priority = std::numeric_limits<int>::min();
  for (const std::shared_ptr<Ticket>& ticket : task.tickets) {
    task.priority = std::max(task.priority, ticket->priority);
    task.seconds += ticket->work->seconds;
  }
  task.rank = Rank::Of(now, task.priority, task.seconds, ++sequence_);
  last_work_ = now;
}

void Scheduler::Dispatch(Pool& pool, Task task, Time now, Tasks* run_here) {
  Appraise(task, now);
  const bool alone = task.tickets[0]->alone && queued_ == 1 && cpu_workers_at_work() == 0;
  if (run_here != nullptr && pool.gpu() == nullptr &&
      task.seconds < (alone ? kCheapAloneSeconds : kCheapSeconds) &&
      (pool.waiting.WouldBeFirst(task.rank) || task.priority >= pool.waiting.front().priority) &&
      task.tickets[0]->memory.TryClaim()) {
    if (task.stack) task.group_size = task.tickets[0]->work->ops;
    CountOut(task);
    run_here->push_back(std::move(task));
    return;
  }
  const bool stack = task.stack.has_value();
  Enqueue(pool, std::move(task));
  stack ? WakeForWaiting(pool, now) : pool.wake.notify_one();
}

// In a crowd most calls find the workers busy, and waking a spare one for each would cost much.
void Scheduler::WakeForWaiting(Pool& pool, Time now) {
  if (!pool.waiting.empty() && (pool.running.HasFreeThread() || pool.HasUrgent(now))) {
    pool.wake.notify_one();
  }
}

void Scheduler::Enqueue(Pool& pool, Task task) {
  if (task.group_size == 0) {
    task.tickets[0]->rank = task.rank;
    task.client = task.tickets[0]->client.get();
  }
  pool.waiting.Push(std::move(task));
}

Time Scheduler::NextGroupDeadline() const {
  Time deadline = Time::max();
  for (const Pool& pool : pools_) {
    deadline = std::min({deadline, pool.batcher().deadline(), pool.gathering.deadline()});
  }
  return deadline;
}

// For a task that has left its queue or group.
void Scheduler::CountOut(const Task& task) {
  for (const std::shared_ptr<Ticket>& ticket : task.tickets) ticket->rank.reset();
  queued_ -= std::ssize(task.tickets);
  if (task.group_size == 0) return;
  if (task.stack) {
    counters_[*task.stack].Add();
    counters_.group_size.Observe(task.group_size);
  } else {
    grouped_ -= static_cast<int>(task.tickets.size());
  }
}

std::optional<Assignment> Scheduler::Next(Accelerator* gpu,
                                          const std::optional<Assignment>& finished) {
  Pool& pool = PoolOf(gpu);
  Lock lock(mutex_);
  Time now = Clock::now();
  if (finished && finished->kind == Assignment::Kind::kPlan) --planning_;
  if (finished && finished->kind == Assignment::Kind::kRun) {
    pool.running.End(finished->rank);
    last_work_ = now;
  }
  for (; !stopping_; now = Clock::now()) {
    std::optional<Assignment> assignment =
        gpu == nullptr ? AssignOnCpu(now) : AssignOnGpu(pool, now);
    // The CPU's workers also plan requests, and watch the deadlines of all groups.
    const Time deadline = gpu == nullptr ? NextGroupDeadline() : Time::max();
    if (!assignment) {
      pool.wake.wait_until(lock, std::min(deadline, pool.next_tidy));
      continue;
    }
    const bool more = !pool.waiting.empty() || (gpu == nullptr && !unplanned_.empty());
    if (more || deadline != Time::max()) pool.wake.notify_one();
    return assignment;
  }
  return std::nullopt;
}

// One worker more than `threads_` may be at work, so that planning and urgent tasks need not wait.
std::optional<Assignment> Scheduler::AssignOnCpu(Time now) {
  using enum Assignment::Kind;
  ResumePaused(now);
  Tasks cheap;
  CloseDueGroups(now, /*more_ready=*/false, &cheap);
  if (!cheap.empty()) return Assignment{kRunCheap, nullptr, std::move(cheap)};
  Pool& pool = cpu();
  if (now >= pool.next_tidy) {
    pool.next_tidy = now + kRestAfter;
    const bool idle = cpu_workers_at_work() == 0 && now - kRestAfter >= last_work_;
    if (idle) last_work_ = Time::max();
    return Assignment{idle ? kRest : kTidy};
  }
  if (cpu_workers_at_work() > threads_) return std::nullopt;
  if (unplanned_.empty() || !pool.waiting.WouldBeFirst(unplanned_.next_turn())) {
    std::optional<Task> task = pool.TakeRunnable(now);
    if (!task) task = pool.TakeUrgent(now);
    if (task) return Start(pool, *std::move(task), now);
  }
  if (unplanned_.empty()) return std::nullopt;
  Assignment assignment = {kPlan};
  CountOut(assignment.tasks.emplace_back(unplanned_.Take(unplanned_.front(), now)));
  ++planning_;
  return assignment;
}

std::optional<Assignment> Scheduler::AssignOnGpu(Pool& pool, Time now) {
  if (pool.HasGroup() || pool.gathering.size() > 0)
    CloseDueGroups(now, /*more_ready=*/false, nullptr);
  if (now >= pool.next_tidy) {
    pool.next_tidy = now + kRestAfter / 2;
    return Assignment{Assignment::Kind::kTidy, pool.gpu()};
  }
  std::optional<Task> task = pool.TakeRunnable(now);
  if (!task) return std::nullopt;
  return Start(pool, *std::move(task), now);
}

Assignment Scheduler::Start(Pool& pool, Task task, Time now) {
  const bool urgent = pool.running.IsUrgent(task, now);
  CountOut(task);
  pool.running.Start(task, now);
  Assignment assignment = {Assignment::Kind::kRun, pool.gpu(), {}, task.rank, urgent};
  assignment.tasks.push_back(std::move(task));
  return assignment;
}

bool Scheduler::Pause(Rank task) {
  const Lock lock(mutex_);
  const Time now = Clock::now();
  const bool pauses = cpu().running.Pause(task, now);
  if (pauses) {
    cpu().wake.notify_one();
  } else if (now >= next_review_ && cpu_workers_at_work() <= threads_) {
    next_review_ = now + std::chrono::milliseconds(10);
    WakeForWaiting(cpu(), now);
    ResumePaused(now);
  }
  return pauses;
}

void Scheduler::AwaitTurn(Rank task, const Cancellation& cancellation) {
  constexpr Duration kLookEvery = std::chrono::milliseconds(20);
  Lock lock(mutex_);
  RunningTasks& running = cpu().running;
  while (running.IsPaused(task)) {
    if (const Time now = Clock::now(); !cancellation.Check(now).ok() || running.SeemStuck(now)) {
      return running.Resume(task, now);
    }
    resumed_.wait_for(lock, kLookEvery);
  }
}

void Scheduler::ResumePaused(Time now) {
  while (cpu().ResumeNext(now)) resumed_.notify_all();
}

std::shared_ptr<Ticket> Scheduler::Withdraw(Ticket& ticket) {
  const Lock lock(mutex_);
  if (ticket.rank) return Remove(ticket);
  for (Pool& pool : pools_) {
    if (std::shared_ptr<Ticket> held = pool.gathering.Remove(ticket)) {
      --queued_;
      return held;
    }
  }
  return nullptr;
}

std::shared_ptr<Ticket> Scheduler::Displace(const Ticket& newcomer, std::optional<int64_t> bytes) {
  absl::InlinedVector<const FairQueue*, 4> queues;
  for (const Pool& pool : pools_) queues.push_back(&pool.waiting);
  queues.push_back(&unplanned_);
  const Lock lock(mutex_);
  Ticket* chosen = ChooseDisplaced(queues, newcomer, bytes);
  return chosen == nullptr ? nullptr : Remove(*chosen);
}

std::shared_ptr<Ticket> Scheduler::Remove(Ticket& ticket) {
  Pool& pool = ticket.work ? PoolOf(ticket.work->gpu) : cpu();
  FairQueue& queue = ticket.work ? pool.waiting : unplanned_;
  Task task = queue.Remove(ticket.client.get(), ticket.priority, *ticket.rank);
  CountOut(task);
  pool.wake.notify_one();  // It may have held back others while it waited for memory.
  return std::move(task.tickets[0]);
}

void Scheduler::Drain() {
  const Lock lock(mutex_);
  draining_ = true;
  CloseDueGroups(Clock::now(), /*more_ready=*/false, nullptr);
}

void Scheduler::Stop() {
  const Lock lock(mutex_);
  stopping_ = true;
  for (Pool& pool : pools_) pool.wake.notify_all();
}

void Scheduler::OnMemoryReleased() {
  for (Pool& pool : pools_) {
    if (!pool.short_of_memory()) continue;
    const Lock lock(mutex_);
    pool.wake.notify_one();
  }
}

int64_t Scheduler::queued() const {
  const Lock lock(mutex_);
  return queued_;
}

int64_t Scheduler::queued(const Accelerator* gpu) const {
  const Lock lock(mutex_);
  const Pool& pool = *std::ranges::find(pools_, gpu, &Pool::gpu);
  return pool.requests() + (gpu == nullptr ? unplanned_.requests() : 0);
}

}  // namespace opmux

#include "server/engine/scheduler.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>

#include "kernels/core/status.h"

namespace opmux {
namespace {

using metrics::Flush;

// About what handing work to another thread, and its reply back, would cost.
constexpr double kCheapSeconds = 100e-6;

// The most that a client which has no work running may run beside the others' without a turn.
constexpr double kBriefSeconds = 10e-3;

constexpr Duration kRestAfter = std::chrono::seconds(2);

// Of the memory of the GPU that runs it.
double GpuBytes(const Plan& plan) { return plan.gpus.empty() ? 0 : plan.gpus.front().peak_bytes; }

}  // namespace

Scheduler::Scheduler(Runner& runner, const Devices& devices, const BatcherOptions& batching,
                     int threads, int64_t max_queued, metrics::Counters& counters)
    : runner_(runner), batching_(batching), max_queued_(max_queued), counters_(counters) {
  pools_.emplace_back(nullptr, threads, batching);
  for (Accelerator* gpu : devices.gpus) pools_.emplace_back(gpu, gpu->threads(), batching);
  // While all are busy, a spare one prepares jobs and runs urgent ones, and another watches the
  // batchers' deadlines.
  for (int i = 0; i < threads + 2; ++i) workers_.emplace_back([this] { WorkForCpu(); });
  for (Pool& pool : pools_) {
    for (int i = 0; pool.gpu != nullptr && i < pool.most_running; ++i) {
      workers_.emplace_back([this, &pool] { WorkForGpu(pool); });
    }
  }
}

Scheduler::~Scheduler() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  for (Pool& pool : pools_) pool.wake.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

// With some to spare: what is in use may not be theirs to free, and the allocator rounds up.
bool Scheduler::Pool::HasRoomFor(double gpu_bytes) const {
  return claimed_bytes + gpu_bytes + static_cast<double>(gpu->memory_used()) <=
         0.75 * static_cast<double>(gpu->memory_limit());
}

Scheduler::Pool& Scheduler::PoolOf(const Job& job) {
  if (job.planned_ == nullptr) return cpu();
  return *std::ranges::find(pools_, job.planned_->plan.home(), &Pool::gpu);
}

absl::Status Scheduler::CheckRoom() const {
  if (queued_ < max_queued_) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("the queue is full, at ", max_queued_,
                                             " batches (--max_queued); nothing ran, so try again"));
}

absl::Status Scheduler::PrepareLater(const std::shared_ptr<Job>& job) {
  Lock lock(mutex_);
  if (queued_ > 0 || cpu().running > 0) {  // Otherwise it is next, whatever its priority.
    lock.unlock();
    job->LearnPriority();
    lock.lock();
  }
  OPMUX_RETURN_IF_ERROR(CheckRoom());
  ++queued_;
  job->rank_ = Rank::Of(Clock::now(), job->priority(), 0, ++sequence_);
  unprepared_.Push({.jobs = {job},
                    .client = job->client.get(),
                    .priority = job->priority(),
                    .rank = *job->rank_});
  cpu().wake.notify_one();
  return absl::OkStatus();
}

absl::Status Scheduler::Schedule(const std::shared_ptr<Job>& job, Caller caller) {
  const Plan& plan = job->planned_->plan;
  const Time now = job->ready_;
  Pool& pool = PoolOf(*job);
  Tasks tasks;
  Tasks* here = caller == Caller::kWorker ? nullptr : &tasks;
  Lock lock(mutex_);
  if (caller != Caller::kWorker) OPMUX_RETURN_IF_ERROR(CheckRoom());
  ++queued_;
  // A group must never wait for memory, so its members claim theirs first.
  if (batching_.enabled && plan.small_tensors && plan.ops > 0 && plan.ops < batching_.max_size &&
      job->memory_->TryClaim()) {
    if (!pool.batcher.HasRoomFor(plan.ops)) Close(pool, Flush::kFull, now, here);
    pool.batcher.Add(now, {plan.ops, job->predicted_seconds_, job->planned_->batch.flush,
                           small_unanswered_++ > 0});
    pool.group.jobs.push_back(job);
    pool.group.gpu_bytes += GpuBytes(plan);
  } else {
    for (Pool& each : pools_) {
      if (job->planned_->batch.flush && !each.group.jobs.empty())
        Close(each, Flush::kRequested, now, here);
    }
    Dispatch(pool, {.jobs = {job}, .gpu_bytes = GpuBytes(plan)}, now, here);
  }
  Settle(lock, now, caller == Caller::kPolling, here);
  return absl::OkStatus();
}

bool Scheduler::Poll(bool more_ready) {
  Tasks here;
  Lock lock(mutex_);
  return NextDeadline() != Time::max() && Settle(lock, Clock::now(), more_ready, &here);
}

bool Scheduler::Settle(Lock& lock, Time now, bool more_ready, Tasks* here) {
  for (Pool& pool : pools_) CloseIfDue(pool, now, more_ready, here);
  const bool open = NextDeadline() != Time::max();
  lock.unlock();
  // While the caller polls, it watches the deadline, and no worker need wake.
  if (open && !more_ready) cpu().wake.notify_one();
  if (here != nullptr) {
    for (const Task& task : *here) Run(task);
  }
  return open && more_ready;
}

void Scheduler::CloseIfDue(Pool& pool, Time now, bool more_ready, Tasks* here) {
  if (pool.group.jobs.empty()) return;
  const std::optional<Flush> reason =
      draining_ ? Flush::kDrain : pool.batcher.Due(now, {more_ready, pool.busy()});
  if (reason) Close(pool, *reason, now, here);
}

void Scheduler::Close(Pool& pool, Flush reason, Time now, Tasks* here) {
  Task task = std::exchange(pool.group, {});
  task.group_size = pool.batcher.Close();
  counters_[reason].Add();
  counters_.group_size.Observe(task.group_size);
  Dispatch(pool, std::move(task), now, here);
}

void Scheduler::Dispatch(Pool& pool, Task task, Time now, Tasks* here) {
  task.priority = std::numeric_limits<int>::min();
  for (const std::shared_ptr<Job>& job : task.jobs) {
    task.priority = std::max(task.priority, job->priority());
    task.seconds += job->predicted_seconds_;
  }
  task.rank = Rank::Of(now, task.priority, task.seconds, ++sequence_);
  last_dispatch_ = now;
  if (here != nullptr && pool.gpu == nullptr && task.seconds < kCheapSeconds &&
      (pool.queue.Yields(task.rank) || task.priority >= pool.queue.front().priority) &&
      task.jobs[0]->memory_->TryClaim()) {
    queued_ -= std::ssize(task.jobs);
    here->push_back(std::move(task));
    return;
  }
  if (task.group_size == 0) {
    task.jobs[0]->rank_ = task.rank;
    task.client = task.jobs[0]->client.get();
  }
  pool.queue.Push(std::move(task));
  pool.wake.notify_one();
}

Time Scheduler::NextDeadline() const {
  Time deadline = Time::max();
  for (const Pool& pool : pools_) deadline = std::min(deadline, pool.batcher.deadline());
  return deadline;
}

Task Scheduler::Take(FairQueue& queue, const Task& task) {
  task.jobs[0]->rank_.reset();
  queued_ -= std::ssize(task.jobs);
  return queue.Take(task, Clock::now());
}

std::optional<Task> Scheduler::TakeRunnable(Pool& pool) {
  // Set before trying, so that no release goes unnoticed.
  pool.short_of_memory = !pool.queue.empty();
  const auto fits_gpu = [&](const Task& task) {
    return pool.gpu == nullptr || pool.running == 0 || pool.HasRoomFor(task.gpu_bytes);
  };
  if (pool.queue.empty() || !fits_gpu(pool.queue.front())) return std::nullopt;
  const Task* first = &pool.queue.front();
  const Task* found = pool.queue.Find([&](const Task& task) {
    // While running work may yet free what the first task needs, no other takes memory before it.
    // When none runs, unsent replies hold the memory, and their clients must not stall everyone.
    Reservation& memory = *task.jobs[0]->memory_;
    const bool may_claim = &task == first || pool.running == 0;
    return fits_gpu(task) && (may_claim ? memory.TryClaim() : memory.claimed());
  });
  if (found == nullptr) return std::nullopt;
  pool.short_of_memory = found != first;
  return Take(pool.queue, *found);
}

// What should not wait for a running batch to end. The system then shares the cores among them.
std::optional<Task> Scheduler::TakeUrgent() {
  if (on_cpu_.empty()) return std::nullopt;
  const int lowest = std::ranges::min(on_cpu_, {}, &Task::priority)->priority;
  const Task* found = cpu().queue.FindFirstOfLane([&](const Task& task) {
    const bool owed = task.priority == lowest && task.seconds < kBriefSeconds &&
                      std::ranges::count(on_cpu_, task.client, &Task::client) == 0;
    return (task.priority > lowest || owed) && task.jobs[0]->memory_->TryClaim();
  });
  return found == nullptr ? std::nullopt : std::optional(Take(cpu().queue, *found));
}

// A GPU's round trip is often longer than the window, and costs the same however much it carries.
void Scheduler::JoinWaitingGroups(Pool& pool, Task& task) {
  while (task.group_size > 0 && !pool.queue.empty()) {
    const Task& next = pool.queue.front();
    if (next.group_size == 0 || task.group_size + next.group_size > batching_.max_size ||
        !pool.HasRoomFor(task.gpu_bytes + next.gpu_bytes)) {
      return;
    }
    task.group_size += next.group_size;
    task.gpu_bytes += next.gpu_bytes;
    std::ranges::move(Take(pool.queue, next).jobs, std::back_inserter(task.jobs));
  }
}

void Scheduler::Run(const Task& task) {
  // Before the replies, or a lone client's next call could seem to overlap.
  if (task.group_size > 0) small_unanswered_ -= static_cast<int>(task.jobs.size());
  runner_.Run(task);
}

void Scheduler::WorkForCpu() {
  pthread_setname_np(pthread_self(), "opmux-worker");
  prctl(PR_SET_TIMERSLACK, 1000);  // The default of 50 us is half a window.
  Pool& pool = cpu();
  Lock lock(mutex_);
  const auto unlocked = [&](int running, auto action) {
    pool.running += running;
    if (!pool.queue.empty() || !unprepared_.empty() || NextDeadline() != Time::max())
      pool.wake.notify_one();
    lock.unlock();
    action();
    lock.lock();
    pool.running -= running;
  };
  while (!stopping_) {
    const Time now = Clock::now();
    Tasks tasks;
    for (Pool& each : pools_) CloseIfDue(each, now, /*more_ready=*/false, &tasks);
    if (tasks.empty() && pool.running <= pool.most_running) {
      std::optional<Task> task;
      if (unprepared_.empty() || !pool.queue.Yields(unprepared_.next_turn())) {
        if (std::ssize(on_cpu_) < pool.most_running) task = TakeRunnable(pool);
        if (!task) task = TakeUrgent();
      }
      if (!task && !unprepared_.empty()) {
        std::shared_ptr<Job> job = std::move(Take(unprepared_, unprepared_.front()).jobs[0]);
        unlocked(1, [&] { runner_.Prepare(std::move(job)); });
        continue;
      }
      if (task) {
        on_cpu_.push_back(&*task);
        unlocked(1, [&] {
          Run(*task);
          task->jobs.clear();
        });
        std::erase(on_cpu_, &*task);
        last_dispatch_ = Clock::now();
        continue;
      }
    }
    if (!tasks.empty()) {
      unlocked(0, [&] {
        for (const Task& task : std::exchange(tasks, {})) Run(task);
      });
    } else if (pool.running == 0 && now - kRestAfter >= last_dispatch_) {
      last_dispatch_ = Time::max();
      unlocked(0, [&] { runner_.Rest(); });
    } else {
      pool.wake.wait_until(lock, std::min(NextDeadline(), now + kRestAfter));
    }
  }
}

void Scheduler::WorkForGpu(Pool& pool) {
  pthread_setname_np(pthread_self(), "opmux-gpu");
  Time next_trim = Clock::now();
  Lock lock(mutex_);
  while (!stopping_) {
    const Time now = Clock::now();
    CloseIfDue(pool, now, /*more_ready=*/false, nullptr);
    if (now >= next_trim) {
      next_trim = now + kRestAfter / 2;
      lock.unlock();
      pool.gpu->Trim(now - kRestAfter);
      lock.lock();
    } else if (std::optional<Task> task = TakeRunnable(pool)) {
      JoinWaitingGroups(pool, *task);
      const double bytes = task->gpu_bytes;
      ++pool.running;
      pool.claimed_bytes += bytes;
      if (!pool.queue.empty()) pool.wake.notify_one();
      lock.unlock();
      Run(*std::exchange(task, std::nullopt));
      lock.lock();
      --pool.running;
      pool.claimed_bytes -= bytes;
      last_dispatch_ = Clock::now();
    } else {
      pool.wake.wait_until(lock, next_trim);
    }
  }
}

std::shared_ptr<Job> Scheduler::Withdraw(Job& job) {
  const Lock lock(mutex_);
  if (!job.rank_) return nullptr;
  PoolOf(job).wake.notify_one();  // It may have held back others while it waited for memory.
  return Remove(job);
}

std::shared_ptr<Job> Scheduler::Displace(Job& newcomer, std::optional<int64_t> bytes) {
  newcomer.LearnPriority();
  const auto load_of = [&](const metrics::Client& client) -> int64_t {
    return bytes ? client.held_bytes : client.unanswered;
  };
  const int64_t own_load = load_of(*newcomer.client) + bytes.value_or(0);
  Job* chosen = nullptr;
  std::pair<int, int64_t> order;  // The lowest priority goes first, and then the heaviest client.
  const auto consider = [&](const Task& task) {
    if (task.client == nullptr) return;
    Job& job = *task.jobs[0];
    const int64_t load = load_of(*task.client);
    const int ahead = task.priority - newcomer.priority();
    const bool heavier = task.client != newcomer.client.get() &&
                         load - (bytes ? job.memory_->bytes() : 1) >= own_load;
    if (ahead > 0 || (ahead == 0 && !heavier)) return;
    if (chosen != nullptr && std::pair(task.priority, -load) >= order) return;
    chosen = &job;
    order = {task.priority, -load};
  };
  const Lock lock(mutex_);
  for (const Pool& pool : pools_) pool.queue.ForEachLastOfLane(consider);
  unprepared_.ForEachLastOfLane(consider);
  if (chosen == nullptr) return nullptr;
  PoolOf(*chosen).wake.notify_one();
  return Remove(*chosen);
}

std::shared_ptr<Job> Scheduler::Remove(Job& job) {
  --queued_;
  const Rank rank = *std::exchange(job.rank_, std::nullopt);
  FairQueue& queue = job.planned_ == nullptr ? unprepared_ : PoolOf(job).queue;
  return std::move(queue.Remove(job.client.get(), job.priority(), rank).jobs[0]);
}

void Scheduler::Drain() {
  Lock lock(mutex_);
  draining_ = true;
  Settle(lock, Clock::now(), false, nullptr);
}

void Scheduler::OnMemoryReleased() {
  for (Pool& pool : pools_) {
    if (!pool.short_of_memory) continue;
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
  return std::ssize(pool.group.jobs) + pool.queue.jobs() +
         (gpu == nullptr ? unprepared_.jobs() : 0);
}

}  // namespace opmux

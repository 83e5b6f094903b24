#include "server/engine/scheduler.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>

#include "kernels/core/status.h"

namespace opmux {
namespace {

using metrics::Event;
using metrics::Flush;

// About what handing work to another thread, and its reply back, would cost.
constexpr double kCheapSeconds = 100e-6;

constexpr Duration kRestAfter = std::chrono::seconds(2);

// Of the memory of the GPU that runs it.
double GpuBytes(const Plan& plan) { return plan.gpus.empty() ? 0 : plan.gpus.front().peak_bytes; }

}  // namespace

Scheduler::Scheduler(Runner& runner, const Devices& devices, const BatcherOptions& batching,
                     int threads, int64_t max_queued, metrics::Counters& counters)
    : runner_(runner), batching_(batching), max_queued_(max_queued), counters_(counters) {
  pools_.emplace_back(nullptr, threads, batching);
  for (Accelerator* gpu : devices.gpus) pools_.emplace_back(gpu, gpu->threads(), batching);
  // One more than may run, so that someone watches the batchers' deadlines while all are busy.
  for (int i = 0; i <= threads; ++i) workers_.emplace_back([this] { WorkForCpu(); });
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

absl::Status Scheduler::CheckRoom() {
  if (queued_ < max_queued_) return absl::OkStatus();
  counters_[Event::kQueueRefusal].Add();
  return absl::UnavailableError(absl::StrCat("the queue is full, at ", max_queued_,
                                             " batches (--max_queued); nothing ran, so try again"));
}

absl::Status Scheduler::PrepareLater(const std::shared_ptr<Job>& job) {
  const Lock lock(mutex_);
  OPMUX_RETURN_IF_ERROR(CheckRoom());
  ++queued_;
  job->rank_ = Rank{Time(), ++sequence_};
  unprepared_.emplace(*job->rank_, Task{{job}});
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
  int priority = std::numeric_limits<int>::min();
  double seconds = 0;
  for (const std::shared_ptr<Job>& job : task.jobs) {
    priority = std::max(priority, job->planned_->batch.priority);
    seconds += job->predicted_seconds_;
  }
  const Rank rank = Rank::Of(now, priority, seconds, ++sequence_);
  last_dispatch_ = now;
  if (here != nullptr && pool.gpu == nullptr && seconds < kCheapSeconds &&
      (pool.queue.empty() || rank < pool.queue.begin()->first) &&
      task.jobs[0]->memory_->TryClaim()) {
    queued_ -= std::ssize(task.jobs);
    here->push_back(std::move(task));
    return;
  }
  if (task.group_size == 0) task.jobs[0]->rank_ = rank;
  pool.queue.emplace(rank, std::move(task));
  pool.wake.notify_one();
}

Time Scheduler::NextDeadline() const {
  Time deadline = Time::max();
  for (const Pool& pool : pools_) deadline = std::min(deadline, pool.batcher.deadline());
  return deadline;
}

std::optional<Task> Scheduler::TakeRunnable(Pool& pool) {
  // Set before trying, so that no release goes unnoticed.
  pool.short_of_memory = !pool.queue.empty();
  for (auto next = pool.queue.begin(); next != pool.queue.end(); ++next) {
    if (pool.gpu != nullptr && pool.running > 0 && !pool.HasRoomFor(next->second.gpu_bytes)) {
      return std::nullopt;
    }
    Job& job = *next->second.jobs[0];
    // While running work may yet free what the first task needs, no other takes memory before it.
    // When none runs, unsent replies hold the memory, and their clients must not stall everyone.
    const bool may_claim = next == pool.queue.begin() || pool.running == 0;
    if (!(may_claim ? job.memory_->TryClaim() : job.memory_->claimed())) continue;
    pool.short_of_memory = next != pool.queue.begin();
    job.rank_.reset();
    queued_ -= std::ssize(next->second.jobs);
    return std::move(pool.queue.extract(next).mapped());
  }
  return std::nullopt;
}

// A GPU's round trip is often longer than the window, and costs the same however much it carries.
void Scheduler::JoinWaitingGroups(Pool& pool, Task& task) {
  while (task.group_size > 0 && !pool.queue.empty()) {
    Task& next = pool.queue.begin()->second;
    if (next.group_size == 0 || task.group_size + next.group_size > batching_.max_size ||
        !pool.HasRoomFor(task.gpu_bytes + next.gpu_bytes)) {
      return;
    }
    task.group_size += next.group_size;
    task.gpu_bytes += next.gpu_bytes;
    queued_ -= std::ssize(next.jobs);
    std::ranges::move(next.jobs, std::back_inserter(task.jobs));
    pool.queue.erase(pool.queue.begin());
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
    if (tasks.empty() && pool.running < pool.most_running) {
      // Preparing comes first, because until then a job's priority is unknown.
      if (!unprepared_.empty()) {
        std::shared_ptr<Job> job = Remove(*unprepared_.begin()->second.jobs[0]);
        unlocked(1, [&] { runner_.Prepare(std::move(job)); });
        continue;
      }
      if (std::optional<Task> task = TakeRunnable(pool)) {
        unlocked(1, [&] { Run(*std::exchange(task, std::nullopt)); });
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

std::shared_ptr<Job> Scheduler::Remove(Job& job) {
  --queued_;
  std::map<Rank, Task>& line = job.planned_ == nullptr ? unprepared_ : PoolOf(job).queue;
  return std::move(line.extract(*std::exchange(job.rank_, std::nullopt)).mapped().jobs[0]);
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
  int64_t count = std::ssize(pool.group.jobs) + (gpu == nullptr ? std::ssize(unprepared_) : 0);
  for (const auto& [rank, task] : pool.queue) count += std::ssize(task.jobs);
  return count;
}

}  // namespace opmux

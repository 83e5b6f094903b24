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

}  // namespace

Scheduler::Scheduler(Runner& runner, Devices devices, const BatcherOptions& batching, int threads,
                     int64_t max_queued, metrics::Counters& counters)
    : runner_(runner),
      batching_(batching),
      threads_(threads),
      max_queued_(max_queued),
      counters_(counters) {
  for (Device* device : devices) groups_.push_back({device, Batcher(batching)});
  // One more than may run, so that someone watches the batchers' deadlines while all are busy.
  for (int i = 0; i <= threads; ++i) workers_.emplace_back([this] { Work(); });
}

Scheduler::~Scheduler() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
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
  wake_.notify_one();
  return absl::OkStatus();
}

absl::Status Scheduler::Schedule(const std::shared_ptr<Job>& job, Caller caller) {
  const Plan& plan = job->planned_->plan;
  const Time now = job->ready_;
  Tasks tasks;
  Tasks* here = caller == Caller::kWorker ? nullptr : &tasks;
  Lock lock(mutex_);
  if (caller != Caller::kWorker) OPMUX_RETURN_IF_ERROR(CheckRoom());
  ++queued_;
  // A group must never wait for memory, so its members claim theirs first.
  if (batching_.enabled && plan.small_tensors && plan.ops > 0 && plan.ops < batching_.max_size &&
      job->memory_->TryClaim()) {
    Group& group = *std::ranges::find(groups_, plan.steps[0].kernel->device, &Group::device);
    if (!group.batcher.HasRoomFor(plan.ops)) Close(group, Flush::kFull, now, here);
    group.batcher.Add(
        now, {plan.ops, job->predicted_seconds_, job->batch().flush, small_unanswered_++ > 0});
    group.task.jobs.push_back(job);
  } else {
    for (Group& group : groups_) {
      if (job->batch().flush && !group.task.jobs.empty())
        Close(group, Flush::kRequested, now, here);
    }
    Dispatch({{job}}, now, here);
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
  CloseDue(now, more_ready, here);
  const bool open = NextDeadline() != Time::max();
  lock.unlock();
  // While the caller polls, it watches the deadline, and no worker need wake.
  if (open && !more_ready) wake_.notify_one();
  if (here != nullptr) {
    for (const Task& task : *here) Run(task);
  }
  return open && more_ready;
}

void Scheduler::CloseDue(Time now, bool more_ready, Tasks* here) {
  for (Group& group : groups_) {
    if (group.task.jobs.empty()) continue;
    const std::optional<Flush> reason =
        draining_ ? Flush::kDrain : group.batcher.Due(now, {more_ready, running_ >= threads_});
    if (reason) Close(group, *reason, now, here);
  }
}

void Scheduler::Close(Group& group, Flush reason, Time now, Tasks* here) {
  Task task = std::exchange(group.task, {});
  task.group_size = group.batcher.Close();
  counters_[reason].Add();
  counters_.group_size.Observe(task.group_size);
  Dispatch(std::move(task), now, here);
}

void Scheduler::Dispatch(Task task, Time now, Tasks* here) {
  int priority = std::numeric_limits<int>::min();
  double seconds = 0;
  for (const std::shared_ptr<Job>& job : task.jobs) {
    priority = std::max(priority, job->batch().priority);
    seconds += job->predicted_seconds_;
  }
  const Rank rank = Rank::Of(now, priority, seconds, ++sequence_);
  last_dispatch_ = now;
  if (here != nullptr && seconds < kCheapSeconds &&
      (queue_.empty() || rank < queue_.begin()->first) && task.jobs[0]->memory_->TryClaim()) {
    queued_ -= std::ssize(task.jobs);
    here->push_back(std::move(task));
    return;
  }
  if (task.group_size == 0) task.jobs[0]->rank_ = rank;
  queue_.emplace(rank, std::move(task));
  wake_.notify_one();
}

Time Scheduler::NextDeadline() const {
  Time deadline = Time::max();
  for (const Group& group : groups_) deadline = std::min(deadline, group.batcher.deadline());
  return deadline;
}

std::optional<Task> Scheduler::TakeRunnable() {
  // Set before trying, so that no release goes unnoticed.
  short_of_memory_ = !queue_.empty();
  for (auto next = queue_.begin(); next != queue_.end(); ++next) {
    Job& job = *next->second.jobs[0];
    // While running work may yet free what the first task needs, no other takes memory before it.
    // When none runs, unsent replies hold the memory, and their clients must not stall everyone.
    const bool may_claim = next == queue_.begin() || running_ == 0;
    if (!(may_claim ? job.memory_->TryClaim() : job.memory_->claimed())) continue;
    short_of_memory_ = next != queue_.begin();
    job.rank_.reset();
    queued_ -= std::ssize(next->second.jobs);
    return std::move(queue_.extract(next).mapped());
  }
  return std::nullopt;
}

void Scheduler::Run(const Task& task) {
  // Before the replies, or a lone client's next call could seem to overlap.
  if (task.group_size > 0) small_unanswered_ -= static_cast<int>(task.jobs.size());
  runner_.Run(task);
}

void Scheduler::Work() {
  pthread_setname_np(pthread_self(), "opmux-worker");
  prctl(PR_SET_TIMERSLACK, 1000);  // The default of 50 us is half a window.
  Lock lock(mutex_);
  const auto unlocked = [&](int running, auto action) {
    running_ += running;
    if (!queue_.empty() || !unprepared_.empty() || NextDeadline() != Time::max())
      wake_.notify_one();
    lock.unlock();
    action();
    lock.lock();
    running_ -= running;
  };
  while (!stopping_) {
    const Time now = Clock::now();
    Tasks tasks;
    CloseDue(now, /*more_ready=*/false, &tasks);
    if (tasks.empty() && running_ < threads_) {
      // Preparing comes first, because until then a job's priority is unknown.
      if (!unprepared_.empty()) {
        std::shared_ptr<Job> job = Remove(*unprepared_.begin()->second.jobs[0]);
        unlocked(1, [&] { runner_.Prepare(std::move(job)); });
        continue;
      }
      if (std::optional<Task> task = TakeRunnable()) {
        unlocked(1, [&] { Run(*std::exchange(task, std::nullopt)); });
        last_dispatch_ = Clock::now();
        continue;
      }
    }
    if (!tasks.empty()) {
      unlocked(0, [&] {
        for (const Task& task : std::exchange(tasks, {})) Run(task);
      });
    } else if (running_ == 0 && now - kRestAfter >= last_dispatch_) {
      last_dispatch_ = Time::max();
      unlocked(0, [&] { runner_.Rest(); });
    } else {
      wake_.wait_until(lock, std::min(NextDeadline(), now + kRestAfter));
    }
  }
}

std::shared_ptr<Job> Scheduler::Withdraw(Job& job) {
  const Lock lock(mutex_);
  if (!job.rank_) return nullptr;
  wake_.notify_one();  // It may have held back others while it waited for memory.
  return Remove(job);
}

std::shared_ptr<Job> Scheduler::Remove(Job& job) {
  --queued_;
  std::map<Rank, Task>& line = job.planned_ == nullptr ? unprepared_ : queue_;
  return std::move(line.extract(*std::exchange(job.rank_, std::nullopt)).mapped().jobs[0]);
}

void Scheduler::Drain() {
  Lock lock(mutex_);
  draining_ = true;
  Settle(lock, Clock::now(), false, nullptr);
}

void Scheduler::OnMemoryReleased() {
  if (!short_of_memory_) return;
  const Lock lock(mutex_);
  wake_.notify_one();
}

int64_t Scheduler::queued() const {
  const Lock lock(mutex_);
  return queued_;
}

int64_t Scheduler::queued(const Device& device) const {
  const Lock lock(mutex_);
  int64_t count = device.kind() == DeviceKind::kCpu ? std::ssize(unprepared_) : 0;
  const auto add = [&](const Task& task) {
    for (const std::shared_ptr<Job>& job : task.jobs) {
      const std::vector<Plan::Step>& steps = job->planned_->plan.steps;
      count += !steps.empty() && steps[0].kernel->device == &device ? 1 : 0;
    }
  };
  for (const Group& group : groups_) add(group.task);
  for (const auto& [rank, task] : queue_) add(task);
  return count;
}

}  // namespace opmux

// Decides what runs when. It has a DeviceQueue for each device, and a queue of the requests that
// have yet to be planned. It has no threads and runs nothing: it hands tasks to the threads that
// call it. Thread-safe.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "server/plan/placement.h"
#include "server/schedule/device_queue.h"

namespace opmux {

// What the thread that brings a request can do for it.
enum class Submitter : uint8_t {
  kWorker,   // It is a worker, so the request is always queued.
  kWaiting,  // It runs the request itself if that is cheap.
  kPolling,  // As kWaiting, and it then calls Poll for as long as that returns true.
  kAlone,    // As kWaiting, but nobody else is calling, so a model's call may take it longer.
};

// What a worker should do next.
struct Assignment {
  enum class Kind : uint8_t {
    kPlan,      // Plan the one request of the one task.
    kRun,       // Run the one task, as one of the device's threads.
    kRunCheap,  // Run the tasks, which are not worth handing to another thread.
    kTidy,      // Drop what has not been used for a while. This comes every second or two.
    kRest,      // Nothing has run for some seconds, so give idle memory back.
  };

  Kind kind;
  Accelerator* gpu = nullptr;
  Tasks tasks;
  Rank rank;            // Identifies the task to run.
  bool urgent = false;  // It should not wait for running work to make room.
};

class Scheduler {
 public:
  static constexpr Duration kRestAfter = std::chrono::seconds(2);

  Scheduler(const Devices& devices, const BatcherOptions& batching, int threads, int64_t max_queued,
            metrics::Counters& counters);

  // Both refuse when the queue is full. Schedule takes a request that has been planned, and adds to
  // `run_here` the tasks that the calling thread must now run.
  absl::Status QueueForPlanning(const std::shared_ptr<Ticket>& ticket);
  absl::Status Schedule(const std::shared_ptr<Ticket>& ticket, Submitter submitter,
                        Tasks& run_here);

  // Closes the groups that are due. Returns true if the caller should call again, once it has
  // handled another event or found that there is none.
  bool Poll(bool more_ready, Tasks& run_here);

  // Both take a request out of the queue, so that it never runs. They return null if there is none:
  // the request is not queued alone, or nothing should make way for the newcomer.
  std::shared_ptr<Ticket> Withdraw(Ticket& ticket);
  std::shared_ptr<Ticket> Displace(const Ticket& newcomer, std::optional<int64_t> bytes);

  // For the device's workers. It reports the assignment that the worker has finished, if any, and
  // blocks until there is another. Returns nothing after Stop.
  std::optional<Assignment> Next(Accelerator* gpu, const std::optional<Assignment>& finished);

  // For a worker that is in the middle of a long task on the CPU. If that must make way for others,
  // Pause returns true, and the worker then waits in AwaitTurn. That returns early if the task is
  // cancelled.
  bool Pause(Rank task);
  void AwaitTurn(Rank task, const Cancellation& cancellation);

  // From now on no group waits for its window.
  void Drain();

  // No request may remain.
  void Stop();

  void OnMemoryReleased();

  // The requests that wait, in all or for one device. Until it is planned, one waits for the CPU.
  int64_t queued() const;
  int64_t queued(const Accelerator* gpu) const;

 private:
  struct Pool : DeviceQueue {
    using DeviceQueue::DeviceQueue;

    std::condition_variable wake;  // Its idle workers wait on this.
    Time next_tidy;
  };
  using Lock = std::unique_lock<std::mutex>;

  // These need the lock. Where `run_here` is null, all tasks are queued for the workers.
  absl::Status CheckRoom() const;
  void CloseGroup(Pool& pool, metrics::Flush reason, Time now, Tasks* run_here);
  void CloseDueGroups(Time now, bool more_ready, Tasks* run_here);
  void CloseAll(Time now, Tasks* run_here);
  void ReleaseCalls(Pool& pool, metrics::Flush reason, Time now, Tasks* run_here);
  void Dispatch(Pool& pool, Task task, Time now, Tasks* run_here);
  void Appraise(Task& task, Time now);
  static void Enqueue(Pool& pool, Task task);
  static void WakeForWaiting(Pool& pool, Time now);
  void ResumePaused(Time now);
  Time NextGroupDeadline() const;
  std::optional<Assignment> AssignOnCpu(Time now);
  std::optional<Assignment> AssignOnGpu(Pool& pool, Time now);
  Assignment Start(Pool& pool, Task task, Time now);
  void CountOut(const Task& task);
  std::shared_ptr<Ticket> Remove(Ticket& ticket);
  bool UnlockAndWatchGroups(Lock& lock, bool more_ready);

  Pool& cpu() { return pools_.front(); }
  Pool& PoolOf(const Accelerator* gpu) { return *std::ranges::find(pools_, gpu, &Pool::gpu); }
  int cpu_workers_at_work() { return cpu().running.active() + planning_; }

  const BatcherOptions batching_;
  const int threads_;
  const int64_t max_queued_;
  metrics::Counters& counters_;

  mutable std::mutex mutex_;         // Guards the rest.
  std::deque<Pool> pools_;           // The CPU's comes first.
  std::condition_variable resumed_;  // Paused workers wait on this.
  Time next_review_;  // When to look again for a task that has become urgent by waiting.
  FairQueue unplanned_;
  int planning_ = 0;    // Workers that are planning a request.
  int64_t queued_ = 0;  // Requests in any queue or group.
  int grouped_ = 0;     // How many of those are members of groups.
  uint64_t sequence_ = 0;
  Time last_work_ = Time::max();  // Time::max() once the daemon has rested.
  bool draining_ = false;
  bool stopping_ = false;
};

}  // namespace opmux

// Decides what runs when and on which thread. Each device has a batcher that gathers small jobs, a
// queue, and workers. Thread-safe. No callback runs under its lock.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "server/engine/batcher.h"
#include "server/engine/fair_queue.h"

namespace opmux {

// What the thread that brings a job can do for it.
enum class Caller : uint8_t {
  kWorker,   // Nothing.
  kWaiting,  // Run it, if it is cheap.
  kPolling,  // That too, and it calls Poll for as long as it is asked to.
};

class Scheduler {
 public:
  class Runner {
   public:
    virtual ~Runner() = default;
    virtual void Prepare(std::shared_ptr<Job> job) = 0;  // Decodes and plans.
    virtual void Run(const Task& task) = 0;              // Its memory is claimed.
    virtual void Rest() = 0;                             // Nothing has run for some seconds.
  };

  Scheduler(Runner& runner, const Devices& devices, const BatcherOptions& batching, int threads,
            int64_t max_queued, metrics::Counters& counters);
  ~Scheduler();  // No job may remain.

  // Both refuse when the queue is full. Schedule takes a job that has been planned.
  absl::Status PrepareLater(const std::shared_ptr<Job>& job);
  absl::Status Schedule(const std::shared_ptr<Job>& job, Caller caller);

  // Closes the groups that are due. True if the caller should call again, once it has handled
  // another event or found that there is none.
  bool Poll(bool more_ready);

  // The job, if it was waiting alone and now never runs.
  std::shared_ptr<Job> Withdraw(Job& job);

  // Likewise a job that should make way for a newcomer which wants that many bytes, or else a place
  // in the queue: one of lower priority, or the last of a client that would still have more.
  std::shared_ptr<Job> Displace(Job& newcomer, std::optional<int64_t> bytes);

  // From now on no group waits for its window.
  void Drain();

  void OnMemoryReleased();

  // Jobs that wait, in all or for one device. Until it is planned, a job waits for the CPU.
  int64_t queued() const;
  int64_t queued(const Accelerator* gpu) const;

 private:
  // One device's share.
  struct Pool {
    Pool(Accelerator* device, int threads, const BatcherOptions& batching)
        : gpu(device), most_running(threads), batcher(batching) {}

    bool busy() const { return running >= (gpu == nullptr ? most_running : 1); }
    bool HasRoomFor(double gpu_bytes) const;  // Beside the tasks that run.

    Accelerator* const gpu;
    const int most_running;
    std::condition_variable wake;
    std::atomic<bool> short_of_memory = false;

    // Guarded by the scheduler's lock.
    Batcher batcher;
    Task group;
    FairQueue queue;
    int running = 0;
    double claimed_bytes = 0;  // Of the GPU's memory, by the tasks that run.
  };
  using Lock = std::unique_lock<std::mutex>;
  using Tasks = absl::InlinedVector<Task, 1>;

  // These need the lock. Where `here` is given, it takes tasks that the caller should run itself.
  absl::Status CheckRoom() const;
  void Close(Pool& pool, metrics::Flush reason, Time now, Tasks* here);
  void CloseIfDue(Pool& pool, Time now, bool more_ready, Tasks* here);
  void Dispatch(Pool& pool, Task task, Time now, Tasks* here);
  Time NextDeadline() const;
  std::optional<Task> TakeRunnable(Pool& pool);
  std::optional<Task> TakeUrgent();
  Task Take(FairQueue& queue, const Task& task);
  void JoinWaitingGroups(Pool& pool, Task& task);
  std::shared_ptr<Job> Remove(Job& job);

  Pool& cpu() { return pools_.front(); }
  Pool& PoolOf(const Job& job);
  bool Settle(Lock& lock, Time now, bool more_ready, Tasks* here);
  void Run(const Task& task);
  void WorkForCpu();
  void WorkForGpu(Pool& pool);

  Runner& runner_;
  const BatcherOptions batching_;
  const int64_t max_queued_;
  metrics::Counters& counters_;
  std::atomic<int> small_unanswered_ = 0;
  std::deque<Pool> pools_;  // The CPU's comes first.

  mutable std::mutex mutex_;  // Guards the rest.
  FairQueue unprepared_;
  std::vector<const Task*> on_cpu_;  // What its workers run.
  int64_t queued_ = 0;               // Jobs there, in groups and in queues.
  uint64_t sequence_ = 0;
  Time last_dispatch_ = Time::max();
  bool draining_ = false;
  bool stopping_ = false;

  std::vector<std::thread> workers_;
};

}  // namespace opmux

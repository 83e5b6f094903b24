// Takes a job from its bytes to its reply: decode, plan, reserve memory, schedule, run.
// Thread-safe. Every submitted job gets exactly one Reply, and must be destroyed before the engine
// is.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "server/engine/executor.h"
#include "server/engine/preparer.h"
#include "server/engine/scheduler.h"

namespace opmux {

struct EngineOptions {
  int threads = 1;
  int64_t memory_budget = int64_t{1} << 30;
  int64_t max_queued = 10000;
  BatcherOptions batching;
};

class Engine final : private Scheduler::Runner {
 public:
  // All that the arguments refer to outlives the engine.
  Engine(Registry& registry, Devices devices, metrics::Counters& counters,
         const EngineOptions& options);
  ~Engine() override;

  // Cheap work runs, and is answered, before this returns. A caller that says kPolling must then
  // call Poll until that returns false.
  void Submit(std::shared_ptr<Job> job, Caller caller = Caller::kWaiting);
  bool Poll(bool more_ready) { return scheduler_.Poll(more_ready); }

  // Queued work is answered at once, and running work at its next step or tile.
  void Cancel(Job& job);

  // Refuses new jobs, and returns whether all others were answered by the deadline.
  bool Drain(Time deadline);

  // Drops plans, cached definitions, prepared and compiled kernels, measured costs and idle
  // buffers.
  void ClearCaches();

  metrics::Gauges ReadGauges() const;

  metrics::Clients& clients() { return clients_; }
  Regions& regions() { return regions_; }
  Catalog& catalog() { return preparer_->catalog(); }

  // It must be destroyed before the engine is.
  std::unique_ptr<StreamState> OpenStream() { return std::make_unique<StreamState>(open_streams_); }

 private:
  void Prepare(std::shared_ptr<Job> job) override { PrepareAndSchedule(job, Caller::kWorker); }
  void Run(const Task& task) override;
  void Rest() override { pool_.Clear(); }

  void PrepareAndSchedule(const std::shared_ptr<Job>& job, Caller caller);
  bool Displace(Job& newcomer, std::optional<int64_t> bytes);
  void Finish(Job& job, absl::StatusOr<Outcome> outcome);

  const Registry& registry_;
  const Devices devices_;
  metrics::Counters& counters_;
  metrics::Clients clients_;
  Regions regions_;
  BufferPool pool_;
  MemoryBudget budget_;
  Executor executor_;
  std::optional<Preparer> preparer_;
  std::atomic<int64_t> open_streams_ = 0;

  std::atomic<bool> draining_ = false;
  std::atomic<int64_t> unanswered_ = 0;
  std::mutex drain_mutex_;  // Only for waiting on `drained_`.
  std::condition_variable drained_;

  Scheduler scheduler_;  // Last, because its threads use all the rest.
};

}  // namespace opmux

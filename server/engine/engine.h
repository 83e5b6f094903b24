// The front of the daemon, which every transport calls. It takes a request through planning,
// scheduling and execution to its answer, and owns the parts that do each. Thread-safe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "server/engine/intake.h"
#include "server/engine/task_runner.h"
#include "server/schedule/workers.h"

namespace opmux {

struct EngineOptions {
  int threads = 1;
  int64_t memory_budget = int64_t{1} << 30;
  int64_t max_queued = 10000;
  BatcherOptions batching;
};

class Engine final : private Workers::Handler {
 public:
  // The request's memory stays reserved until its handle is destroyed, so a transport keeps that
  // until the reply has been sent. It must be destroyed before the engine is.
  using JobHandle = std::shared_ptr<Job>;

  // All that the arguments refer to outlives the engine.
  Engine(Registry& registry, Devices devices, metrics::Counters& counters,
         const EngineOptions& options);
  ~Engine() override;

  // Every request is answered exactly once. A cheap one is answered before this returns.
  JobHandle Submit(Request request, Caller caller, Submitter submitter = Submitter::kWaiting);

  // Submits a request that has yet to be decoded. The decoder lasts until the answer.
  JobHandle Submit(Decoder& decoder, Caller caller, Submitter submitter = Submitter::kWaiting);

  // See Submitter::kPolling.
  bool Poll(bool more_ready);

  // A queued request is answered at once, and a running one at its next step or tile.
  void Cancel(Job& job);

  // Refuses new requests, and returns whether all others were answered by the deadline.
  bool Drain(Time deadline);

  // Drops plans, prepared calls, cached definitions, prepared and compiled kernels, measured costs,
  // packed constants and idle buffers.
  void ClearCaches();

  // Gives idle buffers, and what the allocator holds without need, back to the system.
  void ReleaseIdleMemory() { pool_.Clear(); }

  metrics::Gauges ReadGauges() const;

  int64_t memory_budget() const { return budget_.limit(); }

  metrics::Clients& clients() { return clients_; }
  Regions& regions() { return regions_; }
  Catalog& catalog() { return catalog_; }

  // The stream must be destroyed before the engine is.
  std::unique_ptr<StreamState> OpenStream() { return std::make_unique<StreamState>(open_streams_); }

  // Likewise.
  std::unique_ptr<ModelUpload> OpenUpload() {
    return std::make_unique<ModelUpload>(catalog_, *devices_.cpu, budget_);
  }

 private:
  void PlanAndSchedule(const std::shared_ptr<Ticket>& ticket) override;
  void Run(const Task& task) override { runner_.Run(task); }
  void Tidy(bool idle) override;

  JobHandle NewJob(Caller caller);
  void Start(const JobHandle& job, Submitter submitter);
  void Advance(const JobHandle& job, Submitter submitter);
  bool Displace(Job& newcomer, std::optional<int64_t> bytes);
  absl::Status Conclude(Job& job, Outcome& outcome);
  void Answer(Job& job, absl::StatusOr<Outcome> outcome);

  bool Evict(const absl::Status& refusal);
  void DropPlans(absl::FunctionRef<bool(const Plan&)> which);

  const Registry& registry_;
  const Devices devices_;
  metrics::Counters& counters_;
  metrics::Clients clients_;
  Regions regions_;
  Scheduler scheduler_;  // Before all that holds memory, since it hears of each release.
  BufferPool pool_;
  MemoryBudget budget_;
  ConstantCopies constants_;
  Executor executor_;
  Planner planner_;
  Catalog catalog_;
  PlanCache plans_;
  PreparedCalls prepared_;
  StackFinder finder_;
  StackRunner stacks_;
  Intake intake_;
  TaskRunner runner_;
  std::atomic<int64_t> open_streams_ = 0;

  std::atomic<bool> draining_ = false;
  std::atomic<int64_t> unanswered_ = 0;
  std::mutex drain_mutex_;  // Only for waiting on `drained_`.
  std::condition_variable drained_;

  Workers workers_;  // Last, because its threads use all the rest.
};

}  // namespace opmux

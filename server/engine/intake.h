// Takes a job from its arrival until it is ready to run: it has the request decoded, finds or makes
// the plan, binds it to the request's memory, and reserves what the run will need. Thread-safe.
#pragma once

#include "server/engine/job.h"
#include "server/engine/prepared_calls.h"
#include "server/models/catalog.h"
#include "server/plan/planner.h"
#include "server/stack/stack_finder.h"

namespace opmux {

class Intake {
 public:
  // All that they refer to outlives it.
  struct Parts {
    const Registry& registry;
    Catalog& catalog;
    Planner& planner;
    PlanCache& plans;
    PreparedCalls& prepared;
    StackFinder& finder;
    const Regions& regions;
    BufferPool& pool;
    MemoryBudget& budget;
    metrics::Counters& counters;
    bool adaptive;  // As the batcher is.

    // Frees memory for a job that wants that much more, by refusing a queued one. Returns false if
    // none should make way.
    std::function<bool(Job&, int64_t)> displace;

    std::function<std::unique_ptr<ModelUpload>()> open_upload;
  };

  enum class Progress : uint8_t {
    kReady,        // The job can be scheduled.
    kNeedsWorker,  // The rest would hold up a network thread; call again on a worker.
    kDone,         // The request has been carried out, and has nothing to run.
  };

  explicit Intake(Parts parts) : parts_(std::move(parts)) {}

  // Charges the memory that the request arrived in.
  absl::Status Accept(Job& job);

  absl::StatusOr<Progress> Advance(Job& job, bool on_worker);

 private:
  class Decoding;

  absl::StatusOr<Progress> Admit(Job& job, BatchRequest& request, bool on_worker);
  absl::StatusOr<Progress> Admit(Job& job, PreparedRequest& request, bool on_worker);
  absl::StatusOr<Progress> Admit(Job& job, RegisterRequest& request, bool on_worker);

  absl::StatusOr<Progress> Admit(Job& job, LoadRequest& request, bool on_worker);
  bool ReusePlan(Job& job, const BatchRequest& request);
  absl::StatusOr<bool> MakePlan(Job& job, BatchRequest& request, bool on_worker);
  void NotePlanHit(const Plan& plan);
  absl::StatusOr<Progress> Reserve(Job& job);

  absl::Status Charge(Job& job, int64_t bytes);
  absl::Status MakeRoomFor(Job& job, double bytes, absl::FunctionRef<absl::Status()> reserve);

  const Parts parts_;
  const std::shared_ptr<GpuShares> gpu_shares_ = std::make_shared<GpuShares>();
};

}  // namespace opmux

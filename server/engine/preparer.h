// Takes a job from its bytes to a plan with its memory reserved. Thread-safe.
#pragma once

#include "server/engine/catalog.h"
#include "server/engine/job.h"

namespace opmux {

class Preparer {
 public:
  // All that they refer to outlives it.
  struct Parts {
    Registry& registry;
    const Devices& devices;
    const Regions& regions;
    BufferPool& pool;
    MemoryBudget& budget;
    metrics::Counters& counters;

    // Tries to free memory for a job that wants that much more. False if nothing more can be done.
    std::function<bool(Job&, int64_t)> displace;
  };

  Preparer(const Parts& parts, const PlanOptions& options);

  // Counts the bytes that the job arrived in.
  absl::Status Accept(Job& job);

  // With `quickly`, it gives false instead of doing what would hold up a network thread, and can be
  // called again.
  absl::StatusOr<bool> Prepare(Job& job, bool quickly);

  Catalog& catalog() { return catalog_; }
  void ClearCaches();

 private:
  absl::Status Hold(Job& job, int64_t bytes);
  absl::Status Split(Job& job);
  bool FindPlan(Job& job);
  absl::StatusOr<bool> MakePlan(Job& job, bool quickly);
  absl::Status Reserve(Job& job);
  absl::Status WithRoom(Job& job, double bytes, absl::FunctionRef<absl::Status()> reserve);

  const Parts parts_;
  const PlanOptions options_;
  KernelCache kernels_;
  PlanCache plans_;
  Catalog catalog_;
};

}  // namespace opmux

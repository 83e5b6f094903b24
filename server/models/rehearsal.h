// Plans calls of a model before it goes live. That finds what is wrong with it as early as can be,
// and makes what is derived from its weights, so that no caller waits for that. Thread-safe.
#pragma once

#include "server/models/compose.h"
#include "server/plan/planner.h"

namespace opmux {

class ModelRehearsal {
 public:
  // All of them outlive it.
  ModelRehearsal(const Registry& registry, Planner& planner, ConstantCopies& copies,
                 const MemoryBudget& budget)
      : registry_(registry), planner_(planner), copies_(copies), budget_(budget) {}

  // For a new model, it makes a call up. It fails if no call could succeed.
  absl::Status Run(const SharedOp& model) const;

  // For an update, it takes the recent calls. It fails if one that `old` serves would now fail.
  absl::Status Run(const SharedOp& model, const SharedOp& old) const;

 private:
  // Gives the faults of the call's results. An error means that there is no room for the call.
  absl::StatusOr<std::vector<absl::Status>> Plan(const SharedOp& model,
                                                 const Model::Call& call) const;

  const Registry& registry_;
  Planner& planner_;
  ConstantCopies& copies_;
  const MemoryBudget& budget_;
};

}  // namespace opmux

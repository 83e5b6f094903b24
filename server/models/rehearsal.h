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

  // Takes the model's recent calls, or else makes one up. Fails if no call could succeed.
  absl::Status Run(const SharedOp& model) const;

 private:
  // With `exact`, the model takes no other input types.
  absl::Status Plan(const SharedOp& model, const Model::Call& call, bool exact) const;

  const Registry& registry_;
  Planner& planner_;
  ConstantCopies& copies_;
  const MemoryBudget& budget_;
};

}  // namespace opmux

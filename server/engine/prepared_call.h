// A batch that has been planned and bound to its shared memory, so that running it again takes no
// parsing, no planning, and no check of spans that have not moved. Immutable and thread-safe.
//
// It holds no tensor: the arena comes from the buffer pool for each run, and the regions are looked
// up by id. So an idle call costs little, and never keeps a client's memory mapped.
#pragma once

#include "server/engine/request.h"
#include "server/execute/bindings.h"
#include "server/plan/plan_cache.h"

namespace opmux {

class PreparedCall {
 public:
  // The payload is that of a run that succeeded, and Bindings::Take has taken its inputs.
  PreparedCall(std::shared_ptr<const PlannedBatch> planned, Payload payload,
               const Regions& regions);

  const std::shared_ptr<const PlannedBatch>& planned() const { return planned_; }

  // How many inputs and spans it binds, and the memory that it takes with its plan.
  int64_t places() const { return std::ssize(payload_.inputs) + std::ssize(payload_.outputs); }
  int64_t bytes() const;

  // Takes the request's data, and adds the regions that the run uses to `held`. NOT_FOUND if a span
  // is no longer valid: sending the whole batch then tells the caller which, and why.
  absl::StatusOr<Bindings> Bind(PreparedRequest& request, const Regions& regions,
                                HeldRegions& held) const;

 private:
  absl::StatusOr<Bindings> BindUnmoved(const Regions& regions, HeldRegions& held) const;
  absl::StatusOr<Bindings> BindMoved(const PreparedRequest& request, const Regions& regions,
                                     HeldRegions& held) const;

  const std::shared_ptr<const PlannedBatch> planned_;
  Payload payload_;                    // It holds no region.
  absl::StatusOr<Bindings> bindings_;  // For the payload as it is.
  std::vector<uint64_t> region_ids_;
  std::vector<int> data_inputs_;  // The inputs whose elements come with each run.
};

absl::Status UnknownHandle();

}  // namespace opmux

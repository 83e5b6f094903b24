// Results in shared memory are as if every input was read before any output was written. An output
// that would overwrite an input too early is staged: it is written to private memory, and copied to
// its span at the end.
#pragma once

#include "server/memory/payload.h"
#include "server/plan/plan.h"

namespace opmux {

// The outputs that the plan would write in place, but that must be staged with these spans, in
// rising order. Fails if two outputs overlap.
absl::StatusOr<std::vector<int>> FindStagedOutputs(const Plan& plan, const Payload& payload);

}  // namespace opmux

// Results in shared memory are as if every input was read before any output was written. This finds
// the outputs for which that takes a detour through private memory.
#pragma once

#include "server/engine/plan.h"

namespace opmux {

// The outputs that could be written in place by their plan, but not with these spans, in rising
// order. Fails if outputs overlap each other.
absl::StatusOr<std::vector<int>> FindDetours(const Plan& plan, const Payload& payload);

}  // namespace opmux

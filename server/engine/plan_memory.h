// Finds where each value of a plan lives and when it can be freed, and the most memory that the
// plan takes at once.
#pragma once

#include "server/engine/plan.h"

namespace opmux {

// Completes a plan whose steps are in their final order.
void PlanMemory(const Batch& batch, Plan& plan);

}  // namespace opmux

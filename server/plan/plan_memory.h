// Decides where each value of a plan lives and when its memory can be used again, and finds the
// most memory that the plan takes at once.
#pragma once

#include "server/plan/plan.h"

namespace opmux {

// Completes a plan whose steps are in their final order.
void PlanMemory(const Batch& batch, Plan& plan);

}  // namespace opmux

// Finds when each value of a plan can be freed, and the most memory that it takes at once.
#pragma once

#include "server/engine/plan.h"

namespace opmux {

// Sets last_launch, peak_bytes, result_bytes and gpus, for steps that are in their final order.
void MeasureMemory(Plan& plan);

}  // namespace opmux

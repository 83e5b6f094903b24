// Wraps a GPU so that a kernel's misuse of memory shows: each buffer starts out poisoned and lies
// between guards, and a changed guard fails the launches with DATA_LOSS. For one thread.
#pragma once

#include "kernels/core/device.h"

namespace opmux::test {

std::unique_ptr<Accelerator> GuardGpu(std::unique_ptr<Accelerator> gpu);

}  // namespace opmux::test

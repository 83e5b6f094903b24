// The GPU's kernels, for the registry.
#pragma once

#include <vector>

#include "kernels/core/kernel.h"
#include "kernels/core/op_def.h"

namespace opmux::gpu {

// For those of `ops` that have code here. `backend` is kCuda or kOpenCl.
std::vector<KernelDef> GpuKernels(Backend backend, absl::Span<const OpDef> ops);

}  // namespace opmux::gpu

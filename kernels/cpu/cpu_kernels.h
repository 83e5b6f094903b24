// The CPU's kernels for the built-in ops.
#pragma once

#include <vector>

#include "kernels/core/kernel.h"
#include "kernels/core/op_def.h"
#include "kernels/cpu/target.h"

namespace opmux::cpu {

// The scalar backend and, unless `target` is that, the SIMD backend for it. An op that the CPU has
// no code for gets no kernel.
std::vector<KernelDef> CpuKernels(Target target, absl::Span<const OpDef> ops);

}  // namespace opmux::cpu

// The CPU as a Device. Kernels run on the calling thread, with other threads' help where that pays.
#pragma once

#include <memory>

#include "kernels/core/device.h"
#include "kernels/cpu/target.h"

namespace opmux::cpu {

// `target` is for the description: each kernel carries its own loops.
std::unique_ptr<HostDevice> MakeCpuDevice(Target target, int threads);

}  // namespace opmux::cpu

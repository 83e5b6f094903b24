// The CPU as a Device. Kernels run on the calling thread, with the pool's help where that pays.
#pragma once

#include <memory>

#include "kernels/core/device.h"
#include "kernels/cpu/target.h"
#include "kernels/cpu/thread_pool.h"

namespace opmux::cpu {

// `target` is for the description: each kernel carries its own loops.
std::unique_ptr<HostDevice> MakeCpuDevice(Target target, std::unique_ptr<ThreadPool> pool);

}  // namespace opmux::cpu

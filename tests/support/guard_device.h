// Wraps a CPU device to catch kernels that stray. Each tensor is moved to memory of its own that is
// aligned only to its elements, outputs and scratch start out poisoned, and a kernel that writes
// outside them, or to an input, fails. Threads are used whenever there are several tiles.
#pragma once

#include <memory>

#include "kernels/core/device.h"

namespace opmux::test {

std::unique_ptr<HostDevice> GuardDevice(std::unique_ptr<HostDevice> device);

}  // namespace opmux::test

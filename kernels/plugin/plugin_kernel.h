// A plugin's function as a kernel of the CPU.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/plugin/opmux_plugin.h"

namespace opmux::plugin {

std::shared_ptr<const Kernel> MakeKernel(int (*run)(opmux_call*), bool elementwise);

}  // namespace opmux::plugin

// The definitions of the built-in ops. They say nothing about devices.
#pragma once

#include <vector>

#include "kernels/core/op_def.h"

namespace opmux {

std::vector<OpDef> BuiltinOps();

}  // namespace opmux

// Loads native ops and kernels from a library that was written against opmux_plugin.h.
#pragma once

#include <string>
#include <vector>

#include "kernels/core/kernel.h"
#include "kernels/core/op_def.h"
#include "kernels/plugin/opmux_plugin.h"

namespace opmux::plugin {

// Its ops have no dtypes yet: each takes those of its kernels.
struct Plugin {
  std::vector<OpDef> ops;
  std::vector<KernelDef> kernels;
};

// Finds an op that is already registered, or gives null.
using FindOp = absl::FunctionRef<const OpDef*(absl::string_view name, Version version)>;

absl::StatusOr<Plugin> Load(const std::string& path, FindOp find);

// What Load does with the library's table.
absl::StatusOr<Plugin> Adopt(const opmux_plugin& table, FindOp find);

}  // namespace opmux::plugin

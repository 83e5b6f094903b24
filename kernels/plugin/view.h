// Conversions between the daemon's types and those of opmux_plugin.h.
#pragma once

#include <vector>

#include "kernels/core/attrs.h"
#include "kernels/core/tensor.h"
#include "kernels/plugin/opmux_plugin.h"

namespace opmux::plugin {

inline uint32_t BitOf(Dtype dtype) { return 1U << Index(dtype); }
absl::StatusOr<Dtype> DtypeOf(int64_t bit);

opmux_tensor View(const TensorType& type, void* data = nullptr);

// It borrows from `attrs`.
std::vector<opmux_attr> View(const Attrs& attrs);

// Calls a plugin's function, and gives its failure as INVALID_ARGUMENT.
absl::Status Invoke(int (*function)(opmux_call*), opmux_call& call);

}  // namespace opmux::plugin

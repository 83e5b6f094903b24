// Dtypes on the wire are those of the engine, in the same order, after DTYPE_UNSPECIFIED.
#pragma once

#include <optional>

#include "kernels/core/dtype.h"
#include "opmux/v1/opmux.pb.h"

namespace opmux::wire {

constexpr v1::Dtype ToWire(Dtype dtype) { return static_cast<v1::Dtype>(Index(dtype) + 1); }

constexpr std::optional<Dtype> FromWire(v1::Dtype dtype) {
  if (dtype < v1::Dtype_MIN + 1 || dtype > v1::Dtype_MAX) return std::nullopt;
  return kAllDtypes[dtype - 1];
}

static_assert(ToWire(kAllDtypes.back()) == v1::Dtype_MAX && ToWire(Dtype::kI8) == v1::DTYPE_I8);

}  // namespace opmux::wire

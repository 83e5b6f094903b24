// Reads and writes one element of any dtype, for code off the hot path.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/dtype.h"

namespace opmux {

// Exact for every dtype but i64. A bool reads as 0 or 1.
double LoadDouble(Dtype dtype, const std::byte* element);

// For the integer dtypes and bool.
int64_t LoadInteger(Dtype dtype, const std::byte* element);

// Converts as `cast` does: one rounding to a float; truncation and saturation to an integer.
void StoreDouble(Dtype dtype, double value, std::byte* element);

// For the integer dtypes and bool. Wraps.
void StoreInteger(Dtype dtype, int64_t value, std::byte* element);

struct IntegerRange {
  int64_t lowest;
  int64_t highest;
};
IntegerRange RangeOf(Dtype integer_or_bool);

}  // namespace opmux

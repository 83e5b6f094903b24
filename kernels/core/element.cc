#include "kernels/core/element.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <limits>

namespace opmux {
namespace {

template <class T>
T Load(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <class T>
void Store(T value, std::byte* element) {
  std::memcpy(element, &value, sizeof value);
}

// A bf16 is the upper half of an f32. GCC 12 has no type for it, and rounding by way of f32 would
// round twice, so the value is first rounded to bf16's 8 significant bits.
uint16_t ToBf16(double value) {
  if (std::isfinite(value) && value != 0) {
    const int last_place = std::max(std::ilogb(value), FLT_MIN_EXP - 1) - 7;
    value = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
  }
  return std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16;
}

float FromBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace

double LoadDouble(Dtype dtype, const std::byte* element) {
  if (dtype == Dtype::kF32) return Load<float>(element);
  if (dtype == Dtype::kF64) return Load<double>(element);
  if (dtype == Dtype::kF16) return Load<_Float16>(element);
  if (dtype == Dtype::kBF16) return FromBf16(Load<uint16_t>(element));
  return static_cast<double>(LoadInteger(dtype, element));
}

int64_t LoadInteger(Dtype dtype, const std::byte* element) {
  switch (dtype) {
    case Dtype::kI8:
      return Load<int8_t>(element);
    case Dtype::kI16:
      return Load<int16_t>(element);
    case Dtype::kI32:
      return Load<int32_t>(element);
    case Dtype::kI64:
      return Load<int64_t>(element);
    case Dtype::kU8:
      return Load<uint8_t>(element);
    default:
      return Load<uint8_t>(element) != 0 ? 1 : 0;
  }
}

void StoreDouble(Dtype dtype, double value, std::byte* element) {
  if (dtype == Dtype::kF32) return Store(static_cast<float>(value), element);
  if (dtype == Dtype::kF64) return Store(value, element);
  if (dtype == Dtype::kF16) return Store(static_cast<_Float16>(value), element);
  if (dtype == Dtype::kBF16) return Store(ToBf16(value), element);
  if (dtype == Dtype::kBool) return Store(value != 0, element);
  const auto [lowest, highest] = RangeOf(dtype);
  if (std::isnan(value)) return StoreInteger(dtype, 0, element);
  if (value <= static_cast<double>(lowest)) return StoreInteger(dtype, lowest, element);
  if (value >= static_cast<double>(highest)) return StoreInteger(dtype, highest, element);
  StoreInteger(dtype, static_cast<int64_t>(value), element);
}

void StoreInteger(Dtype dtype, int64_t value, std::byte* element) {
  if (dtype == Dtype::kBool) return Store(value != 0, element);
  std::memcpy(element, &value, SizeOf(dtype));  // Little-endian, so this keeps the low bytes.
}

IntegerRange RangeOf(Dtype integer_or_bool) {
  if (integer_or_bool == Dtype::kBool) return {0, 1};
  if (integer_or_bool == Dtype::kU8) return {0, 255};
  const int64_t highest = std::numeric_limits<int64_t>::max() >> (64 - 8 * SizeOf(integer_or_bool));
  return {-highest - 1, highest};
}

}  // namespace opmux

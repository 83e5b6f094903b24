#include "kernels/core/element.h"

#include <algorithm>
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

// A 16-bit IEEE-style format: f16 or bf16.
struct HalfFormat {
  explicit HalfFormat(Dtype dtype)
      : fraction_bits(dtype == Dtype::kF16 ? 10 : 7),
        infinity((0x7FFF >> fraction_bits) << fraction_bits),
        min_exponent(1 - (infinity >> fraction_bits) / 2) {}

  double Decode(int bits) const {
    const int magnitude = bits & 0x7FFF;
    const int binade = std::max((magnitude >> fraction_bits) - 1, 0);
    double value =
        std::ldexp(magnitude - (binade << fraction_bits), binade + min_exponent - fraction_bits);
    if (magnitude >= infinity) value = magnitude == infinity ? INFINITY : NAN;
    return bits == magnitude ? value : -value;
  }

  int Encode(double value) const {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return sign | infinity | (1 << (fraction_bits - 1));
    if (std::isinf(value)) return sign | infinity;
    const int exponent = value == 0 ? min_exponent : std::max(std::ilogb(value), min_exponent);
    // A significand that rounds up to the next power of two carries into the exponent field.
    const auto significand =
        static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
    return sign | std::min(((exponent - min_exponent) << fraction_bits) + significand, infinity);
  }

  int fraction_bits;
  int infinity;
  int min_exponent;
};

}  // namespace

double LoadDouble(Dtype dtype, const std::byte* element) {
  if (dtype == Dtype::kF32) return Load<float>(element);
  if (dtype == Dtype::kF64) return Load<double>(element);
  if (kHalves.contains(dtype)) return HalfFormat(dtype).Decode(Load<uint16_t>(element));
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
  if (kHalves.contains(dtype)) {
    return Store(static_cast<uint16_t>(HalfFormat(dtype).Encode(value)), element);
  }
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

#include "tests/support/values.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/element.h"

namespace opmux::test {
namespace {

struct Format {
  int fraction_bits;
  int max_exponent;
};

Format FormatOf(Dtype dtype) {
  constexpr std::array<Format, 4> kFormats = {{{23, 127}, {52, 1023}, {10, 15}, {7, 127}}};
  return kFormats.at(Index(dtype));
}

Real Overflow(Dtype dtype) { return std::ldexp(Real{1}, FormatOf(dtype).max_exponent + 1); }

}  // namespace

Real Ulp(Dtype dtype, Real value) {
  const auto [fraction_bits, max_exponent] = FormatOf(dtype);
  const int exponent = std::clamp(std::ilogb(value), 1 - max_exponent, max_exponent);
  return std::ldexp(Real{1}, exponent - fraction_bits);
}

Real RoundTo(Dtype dtype, Real value) {
  if (dtype == Dtype::kBool) return value != 0 ? 1 : 0;
  if (dtype == Dtype::kF32) return static_cast<float>(value);
  if (dtype == Dtype::kF64) return static_cast<double>(value);
  if (kIntegers.contains(dtype)) {
    const auto [lowest, highest] = RangeOf(dtype);
    const __int128_t count = __int128_t{highest} - lowest + 1;
    return static_cast<Real>(((static_cast<__int128_t>(value) - lowest) % count + count) % count +
                             lowest);
  }
  const Real rounded = std::rint(value / Ulp(dtype, value)) * Ulp(dtype, value);
  return std::abs(rounded) >= Overflow(dtype) ? std::copysign(kInf, value) : rounded;
}

Real Distance(Dtype dtype, Real got, Real exact) {
  if (got == exact) return 0;
  if (std::isnan(got) || std::isnan(exact)) return std::isnan(got) == std::isnan(exact) ? 0 : kInf;
  if (std::isinf(exact)) return kInf;
  if (!kFloats.contains(dtype)) return std::abs(got - exact);
  const Real limit = Overflow(dtype);
  return std::abs(std::clamp(got, -limit, limit) - std::clamp(exact, -limit, limit));
}

Values Values::Of(Dtype dtype, Shape shape, std::vector<Real> values) {
  for (Real& value : values) value = RoundTo(dtype, value);
  return {dtype, std::move(shape), std::move(values)};
}

Values Values::Vector(Dtype dtype, const std::vector<Real>& values) {
  return Of(dtype, {std::ssize(values)}, values);
}

Values Values::Random(Dtype dtype, Shape shape, Rng& rng, Real low, Real high) {
  if (!kFloats.contains(dtype)) {
    low = std::max<Real>(low, RangeOf(dtype).lowest);
    high = std::min<Real>(high, RangeOf(dtype).highest);
  }
  std::vector<Real> values(Elements(shape));
  for (Real& value : values) {
    value = low + (high - low) * static_cast<Real>(rng()) * 0x1p-64L;
    if (!kFloats.contains(dtype)) value = std::rint(value);
  }
  return Of(dtype, std::move(shape), std::move(values));
}

Values Values::Unpack(const Tensor& tensor) {
  const Dtype dtype = tensor.type.dtype;
  Values result = {dtype, tensor.type.shape, std::vector<Real>(tensor.type.elements())};
  const std::byte* element = tensor.buffer.get();
  for (Real& value : result.values) {
    value = dtype == Dtype::kI64 ? static_cast<Real>(LoadInteger(dtype, element))
                                 : LoadDouble(dtype, element);
    element += SizeOf(dtype);
  }
  return result;
}

Tensor Values::Pack() const {
  const auto bytes = std::make_shared<std::vector<std::byte>>(values.size() * SizeOf(dtype));
  std::byte* element = bytes->data();
  for (const Real value : values) {
    kFloats.contains(dtype) ? StoreDouble(dtype, static_cast<double>(value), element)
                            : StoreInteger(dtype, static_cast<int64_t>(value), element);
    element += SizeOf(dtype);
  }
  return {{dtype, shape}, Buffer(bytes, bytes->data())};
}

Real Values::At(ShapeView index) const {
  index = index.last(shape.size());
  int64_t offset = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    offset = offset * shape[dim] + (shape[dim] == 1 ? 0 : index[dim]);
  }
  return values.at(offset);
}

std::vector<Real> SpecialValues(Dtype dtype) {
  std::vector<Real> magnitudes = {0, 1, 2, 3, 6, 7, 100, 127, 255, 0x1p24L + 1};
  if (kFloats.contains(dtype)) {
    const Real tiny = Ulp(dtype, 0);
    const Real huge = Overflow(dtype) - Ulp(dtype, kInf);
    magnitudes.insert(magnitudes.end(), {kInf,
                                         kNan,
                                         tiny,
                                         tiny / Epsilon(dtype),
                                         huge,
                                         huge / 3,
                                         1e-20,
                                         1e-4,
                                         0.5 - Ulp(dtype, 0.4),
                                         0.5,
                                         1 - Ulp(dtype, 0.9),
                                         1 + Ulp(dtype, 1),
                                         1.5,
                                         std::acos(Real{0}),
                                         2.5,
                                         10.5,
                                         85.9,
                                         86,
                                         88.7,
                                         88.8,
                                         89.4,
                                         103.9,
                                         709.7827125,
                                         710.4,
                                         745,
                                         0x1p17L,
                                         0x1p31L,
                                         1e10,
                                         0x1p63L,
                                         1e20,
                                         1e300});
  } else {
    const auto [lowest, highest] = RangeOf(dtype);
    magnitudes.insert(magnitudes.end(), {static_cast<Real>(lowest), static_cast<Real>(highest),
                                         0x1p60L + 0x1p36L + 1, 0x1p30L + 0x1p22L + 1});
  }
  std::vector<Real> values;
  for (const Real magnitude : magnitudes) {
    values.insert(values.end(), {RoundTo(dtype, magnitude), RoundTo(dtype, -magnitude)});
  }
  return values;
}

void ForEachIndex(ShapeView shape, const std::function<void(const Shape&)>& visit) {
  Shape index(shape.size(), 0);
  for (int64_t left = Elements(shape); left > 0; --left) {
    visit(index);
    for (size_t dim = shape.size(); dim-- > 0 && ++index[dim] == shape[dim];) index[dim] = 0;
  }
}

std::vector<Dtype> Members(DtypeSet dtypes) {
  std::vector<Dtype> members(kAllDtypes.begin(), kAllDtypes.end());
  std::erase_if(members, [dtypes](Dtype dtype) { return !dtypes.contains(dtype); });
  return members;
}

}  // namespace opmux::test

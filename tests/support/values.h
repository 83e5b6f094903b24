// Tensors for tests, held in long double: that is exact for every dtype, i64 included, and precise
// enough to be the reference for f64.
#pragma once

#include <functional>
#include <random>
#include <vector>

#include "kernels/core/tensor.h"

namespace opmux::test {

using Real = long double;
using Rng = std::mt19937_64;

inline constexpr Real kInf = std::numeric_limits<Real>::infinity();
inline constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();

struct Values {
  // Rounds each value to the dtype.
  static Values Of(Dtype dtype, Shape shape, std::vector<Real> values);
  static Values Vector(Dtype dtype, const std::vector<Real>& values);
  static Values Scalar(Dtype dtype, Real value) { return Of(dtype, {}, {value}); }

  // Uniform between the two, as far as the dtype reaches.
  static Values Random(Dtype dtype, Shape shape, Rng& rng, Real low = -4, Real high = 4);

  static Values Unpack(const Tensor& tensor);
  Tensor Pack() const;

  // The element at an index into a shape that this one broadcasts to.
  Real At(ShapeView index) const;

  Dtype dtype;
  Shape shape;
  std::vector<Real> values;
};

// To nearest-even for a float; an integer is truncated and wraps.
Real RoundTo(Dtype dtype, Real value);

// The distance between neighbouring values of a float dtype at `value`.
Real Ulp(Dtype dtype, Real value);
inline Real Epsilon(Dtype dtype) { return Ulp(dtype, 1); }

// |got - exact|, in which infinity lies one step beyond the largest finite value and two NaNs
// agree.
Real Distance(Dtype dtype, Real got, Real exact);

// Zeros, extremes, ties, and the arguments at which functions change their method.
std::vector<Real> SpecialValues(Dtype dtype);

// In row-major order.
void ForEachIndex(ShapeView shape, const std::function<void(const Shape&)>& visit);

std::vector<Dtype> Members(DtypeSet dtypes);

}  // namespace opmux::test

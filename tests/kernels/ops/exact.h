// An exact result, and for each element the size of the terms that made it.
#pragma once

#include "tests/kernels/ops/kernel_test.h"

namespace opmux::test {

struct Exact {
  void Add(Real value, Real scale) {
    result.values.push_back(value);
    scales.push_back(scale);
  }
  std::function<Real(size_t)> Within(Real epsilons) const {
    return [this, epsilons](size_t i) {
      return epsilons * Epsilon(ComputeDtype(result.dtype)) * scales[i] +
             Ulp(result.dtype, result.values[i]) / 2;
    };
  }

  Values result;
  std::vector<Real> scales;
};

// The elements at one index of a dimension, which keeps the size 1.
inline Values RowOf(const Values& all, int dim, int64_t row) {
  Values one = {all.dtype, all.shape};
  one.shape[dim] = 1;
  ForEachIndex(one.shape, [&](Shape index) {
    index[dim] = row;
    one.values.push_back(all.At(index));
  });
  return one;
}

inline Values Permuted(const Values& x, ShapeView order) {
  Values permuted = {x.dtype};
  for (const int64_t dim : order) permuted.shape.push_back(x.shape[dim]);
  ForEachIndex(permuted.shape, [&](const Shape& index) {
    Shape from(order.size());
    for (size_t i = 0; i < order.size(); ++i) from[order[i]] = index[i];
    permuted.values.push_back(x.At(from));
  });
  return permuted;
}

}  // namespace opmux::test

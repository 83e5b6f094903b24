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

}  // namespace opmux::test

// One matrix product on the calling thread: our own loops or oneDNN for f32, and BLIS for f64.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/loops.h"

namespace opmux::cpu {

struct Matrix {
  // From that element on, counted after transposing.
  Matrix At(int64_t row, int64_t column, int64_t element_bytes) const {
    const int64_t offset = transposed ? column * stride + row : row * stride + column;
    return {data + offset * element_bytes, stride, transposed};
  }

  const std::byte* data;
  int64_t stride;  // Between rows as they are stored, in elements.
  bool transposed;
};

// c = a * b + bias, where c is [m, n] and the bias is a row or null. Throws if the library fails.
void Gemm(const Loops& loops, Dtype dtype, int64_t m, int64_t n, int64_t k, const Matrix& a,
          const Matrix& b, const std::byte* bias, std::byte* c, int64_t c_stride);

}  // namespace opmux::cpu

// One matrix product on the calling thread. The order of each sum follows from k alone, and never
// from m or n. No BLAS promises that, which is why the loops are our own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/kernel.h"
#include "kernels/cpu/loops.h"

namespace opmux::cpu {

struct Matrix {
  template <class T>
  static Matrix Of(const T* data, int64_t stride, bool transposed = false) {
    return {reinterpret_cast<const std::byte*>(data), stride, transposed};
  }

  // From that element on, counted after transposing.
  Matrix At(int64_t row, int64_t column, int64_t element_bytes) const {
    const int64_t offset = transposed ? column * stride + row : row * stride + column;
    return {data + offset * element_bytes, stride, transposed};
  }

  const std::byte* data;
  int64_t stride;  // Between rows as they are stored, in elements.
  bool transposed;
};

// The columns of a packed matrix from `first` on, which is a multiple of a strip's width.
struct PackedColumns {
  const std::byte* matrix = nullptr;
  int64_t first = 0;
};

// c = a * b + bias, where c is [m, n] and the bias is a row or null.
struct Product {
  Dtype dtype;
  int64_t m;
  int64_t n;
  int64_t k;
  Matrix a;
  Matrix b;
  const std::byte* bias;
  std::byte* c;
  int64_t c_stride;
  PackedColumns packed_b;    // Optional: the same elements as b, in f32.
  bool accumulate = false;   // Adds to what c holds. There is no bias then.
  bool b_is_vector = false;  // By its rank, so n is always 1. That allows a faster order.
};

void Gemm(const Loops& loops, const Product& product, Scratch scratch);

// Cuts a constant f32 matrix of [k, n], which is that input of a kernel, into the strips that Gemm
// would otherwise make for each product.
Packing PackingOf(const Loops& loops, int input, int64_t k, int64_t n, bool transposed);

}  // namespace opmux::cpu

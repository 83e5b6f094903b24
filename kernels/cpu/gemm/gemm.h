// One matrix product on the calling thread: our own loops or oneDNN for f32, BLIS for f64, and our
// own loops for i32 and i64.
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

// The columns of a packed matrix from `first` on, which is a multiple of kStripWidth.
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
  PackedColumns packed_b;   // Optional: the same elements as b.
  bool accumulate = false;  // Adds to what c holds. There is no bias then.
  bool rows_apart = false;  // A row's bits must not depend on m, even if that is slower.
};

// Throws if the library fails.
void Gemm(const Loops& loops, const Product& product, Scratch scratch);

// Whether Gemm reads `packed_b` for a product of that size.
bool ReadsPacked(const Loops& loops, Dtype dtype, int64_t m, int64_t n, int64_t k);

// oneDNN otherwise compiles its loops at their first use, which takes longer than a small model.
void CompileGemm();

// Cuts a constant f32 matrix of [k, n], which is that input of a kernel, into the strips that Gemm
// would otherwise make for each product.
Packing PackingOf(const Loops& loops, int input, int64_t k, int64_t n, bool transposed);

}  // namespace opmux::cpu

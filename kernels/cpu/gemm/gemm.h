// One matrix product on the calling thread. The order of each sum follows from k alone, and never
// from m or n. No BLAS promises that, which is why the loops are our own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/kernel.h"
#include "kernels/cpu/loops.h"

namespace opmux::cpu {

// A matrix of f32 that does not lie in memory as one, such as the windows of an image.
class MatrixSource {
 public:
  // Writes the block that begins at (row, column), with its rows `stride` elements apart.
  virtual void Gather(int64_t row, int64_t rows, int64_t column, int64_t columns, float* to,
                      int64_t stride) const = 0;

 protected:
  ~MatrixSource() = default;
};

struct Matrix {
  template <class T>
  static Matrix Of(const T* data, int64_t stride, bool transposed = false) {
    return {reinterpret_cast<const std::byte*>(data), stride, transposed};
  }
  static Matrix Of(const MatrixSource& source) { return {.source = &source}; }

  // From that element on, counted after transposing.
  Matrix At(int64_t row, int64_t column, int64_t element_bytes) const {
    if (rows != nullptr) return {.rows = rows + row, .offsets = offsets + column};
    if (source != nullptr) return {nullptr, 0, false, source, top + row, left + column};
    const int64_t offset = transposed ? column * stride + row : row * stride + column;
    return {data + offset * element_bytes, stride, transposed};
  }

  const std::byte* data;
  int64_t stride;  // Between rows as they are stored, in elements.
  bool transposed;

  // Instead of those: a source, and where the matrix begins in it.
  const MatrixSource* source = nullptr;
  int64_t top = 0;
  int64_t left = 0;

  // Or, for a left operand in f32: the element (r, c) is rows[r][offsets[c]].
  const float* const* rows = nullptr;
  const int32_t* offsets = nullptr;
};

// The columns from `first` on, which is a multiple of a strip's width, of a packed matrix that has
// `columns` in all.
struct PackedColumns {
  const std::byte* matrix = nullptr;
  int64_t columns = 0;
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
  PackedColumns packed_b;    // Optional: the same elements as b.
  bool accumulate = false;   // Adds to what c holds. There is no bias then.
  bool b_is_vector = false;  // By its rank, so n is always 1. That allows a faster order.
};

void Gemm(const Loops& loops, const Product& product, Scratch scratch);

// Cuts b, which is [k, n], into the strips that Gemm would otherwise make for each product.
// `packed` is aligned to 64.
void Pack(const Loops& loops, Dtype dtype, const Matrix& b, int64_t k, int64_t n,
          std::byte* packed);
int64_t PackedBytes(Dtype dtype, int64_t k, int64_t n);

// The same for a constant f32 matrix, which is that input of a kernel.
Packing PackingOf(const Loops& loops, int input, int64_t k, int64_t n, bool transposed);

}  // namespace opmux::cpu

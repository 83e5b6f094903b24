#include "kernels/cpu/gemm.h"

#include <blis.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

#include "kernels/cpu/scratch.h"

namespace opmux::cpu {

namespace {

void Sgemm(int64_t m, int64_t n, int64_t k, const Matrix& a, const Matrix& b, std::byte* c,
           int64_t c_stride, bool accumulate) {
  omp_set_num_threads(1);  // The setting is per thread, and tiles are already in parallel.
  const dnnl_status_t status = dnnl_sgemm(
      a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, 1,
      reinterpret_cast<const float*>(a.data), a.stride, reinterpret_cast<const float*>(b.data),
      b.stride, accumulate ? 1 : 0, reinterpret_cast<float*>(c), c_stride);
  if (status != dnnl_success) {
    throw std::runtime_error("oneDNN's sgemm failed with status " + std::to_string(status));
  }
}

// At the size of a tile oneDNN reads b where it lies. Rows a multiple of 1 KiB apart then fall in
// the same cache sets and halve its speed, so such a b is copied to compact panels.
void SgemmInPanels(int64_t m, int64_t n, int64_t k, const Matrix& a, const Matrix& b, std::byte* c,
                   int64_t c_stride, bool accumulate) {
  constexpr int64_t kDepth = 256;
  constexpr int64_t kWidth = 64;
  constexpr int64_t kSize = sizeof(float);
  const int64_t stride = (b.transposed ? kDepth : kWidth) + 16;
  const int64_t bytes = (kDepth + 16) * (kWidth + 16) * kSize;
  std::byte* panel = Scratch::OfThread(bytes).Take(bytes);
  for (int64_t inner = 0; inner < k; inner += kDepth) {
    const int64_t depth = std::min(kDepth, k - inner);
    for (int64_t column = 0; column < n; column += kWidth) {
      const int64_t width = std::min(kWidth, n - column);
      const std::byte* from = b.At(inner, column, kSize).data;
      for (int64_t row = 0; row < (b.transposed ? width : depth); ++row) {
        std::memcpy(panel + row * stride * kSize, from + row * b.stride * kSize,
                    (b.transposed ? depth : width) * kSize);
      }
      Sgemm(m, width, depth, a.At(0, inner, kSize), {panel, stride, b.transposed},
            c + column * kSize, c_stride, accumulate || inner > 0);
    }
  }
}

// For a single row or column of results, oneDNN may add all k terms in turn, and a long sum then
// stalls. So it gets pieces of k, whose results are added in f64.
void SgemmInPieces(int64_t m, int64_t n, int64_t k, Matrix a, Matrix b, std::byte* c,
                   int64_t c_stride, bool accumulate) {
  if (m == 1 && a.transposed && a.stride == 1) a = {a.data, k, false};
  if (n == 1 && !b.transposed && b.stride == 1) b = {b.data, k, true};
  // When both run along k, each vector lane has a sum of its own.
  const int64_t piece = !a.transposed && b.transposed ? 1024 : 128;
  if (k <= piece) return Sgemm(m, n, k, a, b, c, c_stride, accumulate);

  const int64_t count = m * n;
  Scratch scratch = Scratch::OfThread(2 * Scratch::Size(count * 8));
  auto* sums = reinterpret_cast<double*>(scratch.Take(count * 8));
  std::byte* part = scratch.Take(count * 4);
  const auto result = [&](int64_t i) -> float& {
    return reinterpret_cast<float*>(c)[m == 1 ? i : i * c_stride];
  };
  for (int64_t i = 0; i < count; ++i) sums[i] = accumulate ? result(i) : 0;
  for (int64_t at = 0; at < k; at += piece) {
    Sgemm(m, n, std::min(piece, k - at), a.At(0, at, 4), b.At(at, 0, 4), part, n, false);
    for (int64_t i = 0; i < count; ++i) sums[i] += reinterpret_cast<const float*>(part)[i];
  }
  for (int64_t i = 0; i < count; ++i) result(i) = static_cast<float>(sums[i]);
}

}  // namespace

void Gemm(Dtype dtype, int64_t m, int64_t n, int64_t k, const Matrix& a, const Matrix& b,
          std::byte* c, int64_t c_stride, bool accumulate) {
  if (dtype == Dtype::kF32) {
    if (m == 1 || n == 1) return SgemmInPieces(m, n, k, a, b, c, c_stride, accumulate);
    const bool copy_pays = b.stride % 256 == 0 && m >= 32;
    return (copy_pays ? SgemmInPanels : Sgemm)(m, n, k, a, b, c, c_stride, accumulate);
  }
  static_assert(sizeof(dim_t) == sizeof(int64_t));
  // BLIS's interface has no const.
  const auto data = [](const Matrix& matrix) {
    return reinterpret_cast<double*>(const_cast<std::byte*>(matrix.data));
  };
  double alpha = 1;
  double beta = accumulate ? 1 : 0;
  bli_dgemm(a.transposed ? BLIS_TRANSPOSE : BLIS_NO_TRANSPOSE,
            b.transposed ? BLIS_TRANSPOSE : BLIS_NO_TRANSPOSE, m, n, k, &alpha, data(a), a.stride,
            1, data(b), b.stride, 1, &beta, reinterpret_cast<double*>(c), c_stride, 1);
}

}  // namespace opmux::cpu

#include "kernels/cpu/gemm/gemm.h"

#include <blis.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/core/walk.h"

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

const float* Floats(const Matrix& matrix, int64_t row, int64_t column) {
  return reinterpret_cast<const float*>(matrix.At(row, column, sizeof(float)).data);
}

// From the element (inner, column) of b on.
void PackStrips(const Loops& loops, const Matrix& b, int64_t inner, int64_t column,
                const Panel& panel, float* strips) {
  const int64_t whole = panel.columns / kStripWidth * kStripWidth;
  if (whole < panel.columns)
    std::fill_n(strips + whole * panel.depth, kStripWidth * panel.depth, 0);
  const float* from = Floats(b, inner, column);
  for (int64_t first = 0; b.transposed && first < panel.columns; first += kStripWidth) {
    loops.transpose[2](strips + first * panel.depth, kStripWidth, from + first * b.stride, b.stride,
                       std::min(kStripWidth, panel.columns - first), panel.depth);
  }
  for (int64_t i = 0; !b.transposed && i < panel.depth; ++i, from += b.stride) {
    float* to = strips + i * kStripWidth;
    for (int64_t first = 0; first < whole; first += kStripWidth) {
      __builtin_prefetch(from + 4 * b.stride + first);
      std::memcpy(to + first * panel.depth, from + first, kStripWidth * sizeof(float));
    }
    std::copy(from + whole, from + panel.columns, to + whole * panel.depth);
  }
}

constexpr int64_t kPanelSide = 256;

// How many terms of each sum one panel holds. It follows from k alone, since it affects rounding.
int64_t PanelDepth(int64_t k) {
  return std::min(kPanelSide, RoundUp(CeilDiv(k, CeilDiv(k, kPanelSide)), 16));
}

// A packed matrix is a row of blocks of this many columns, each with its panels one after another.
constexpr int64_t kPackedWidth = 64;

// Where a panel begins in a packed matrix, in floats. It may begin inside a block.
int64_t PackedOffset(int64_t k, int64_t inner, int64_t depth, int64_t column) {
  const int64_t within = column % kPackedWidth;
  return (column - within) * k + inner * kPackedWidth + within * depth;
}

// A panel of b stays in the L2 cache while a passes by, a few rows at a time and where it lies.
void SgemmInPanels(const Loops& loops, const Product& product, Scratch scratch) {
  constexpr int64_t kTransposedRows = 48;
  const auto& [dtype, m, n, k, a, b, bias, c, c_stride, packed_b, accumulate, rows_apart] = product;
  const auto take_rows = [&scratch](int64_t rows) {
    return reinterpret_cast<float*>(scratch.Take(rows * kPanelSide * sizeof(float)));
  };
  float* strips = take_rows(kPanelSide);
  float* rows_of_a = take_rows(kTransposedRows);
  const auto* packed = reinterpret_cast<const float*>(packed_b.matrix);
  const int64_t depth = PanelDepth(k);
  // With few rows, as in inference, reading the weights takes as long as multiplying them. Narrow
  // panels let the two overlap.
  const bool overlap = m <= 96 && b.transposed && b.stride == k && k <= 4096;
  const int64_t width = overlap ? 64 : kPanelSide;
  Panel panel = {
      .a_stride = a.transposed ? kPanelSide : a.stride, .strips = strips, .c_stride = c_stride};
  for (int64_t column = 0; column < n; column += panel.columns) {
    const int64_t packed_column = packed_b.first + column;
    panel.columns = std::min(
        packed != nullptr ? kPackedWidth - packed_column % kPackedWidth : width, n - column);
    // After the last panel comes the first of the next tile, and a prefetch cannot fault.
    if (packed != nullptr) {
      const int64_t next_block = RoundUp(packed_column + 1, kPackedWidth);
      panel.ahead = absl::MakeSpan(packed + next_block * k, kPackedWidth * k);
    } else if (overlap) {
      panel.ahead = absl::MakeSpan(Floats(b, 0, column + panel.columns), width * k);
    }
    for (int64_t inner = 0; inner < k; inner += depth) {
      panel.depth = std::min(depth, k - inner);
      if (packed != nullptr) {
        panel.strips = packed + PackedOffset(k, inner, panel.depth, packed_column);
      } else {
        PackStrips(loops, b, inner, column, panel, strips);
      }
      for (int64_t row = 0; row < m; row += panel.rows) {
        panel.rows = a.transposed ? std::min(kTransposedRows, m - row) : m;
        panel.a = Floats(a, row, inner);
        if (a.transposed) {
          loops.transpose[2](rows_of_a, kPanelSide, panel.a, a.stride, panel.depth, panel.rows);
          panel.a = rows_of_a;
        }
        panel.c = reinterpret_cast<float*>(c) + row * c_stride + column;
        const float* first_addend =
            bias != nullptr ? reinterpret_cast<const float*>(bias) + column : nullptr;
        panel.addend = inner > 0 || accumulate ? panel.c : first_addend;
        panel.addend_stride = inner > 0 || accumulate ? c_stride : 0;
        loops.multiply(panel);
      }
    }
  }
}

// For a single row or column of results, oneDNN may add all k terms in turn, and a long sum then
// stalls. So it gets pieces of k, whose results are added in f64.
void SgemmInPieces(int64_t m, int64_t n, int64_t k, Matrix a, Matrix b, std::byte* c,
                   int64_t c_stride, bool accumulate, Scratch scratch) {
  if (m == 1 && a.transposed && a.stride == 1) a = {a.data, k, false};
  if (n == 1 && !b.transposed && b.stride == 1) b = {b.data, k, true};
  // When both run along k, each vector lane has a sum of its own.
  const int64_t piece = !a.transposed && b.transposed ? 1024 : 128;
  if (k <= piece) return Sgemm(m, n, k, a, b, c, c_stride, accumulate);

  const int64_t count = m * n;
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

void Pack(const Loops& loops, const Matrix& b, int64_t k, int64_t n, std::byte* packed) {
  for (int64_t column = 0; column < n; column += kPackedWidth) {
    for (int64_t inner = 0; inner < k; inner += PanelDepth(k)) {
      const Panel panel = {.columns = std::min(kPackedWidth, n - column),
                           .depth = std::min(PanelDepth(k), k - inner)};
      PackStrips(loops, b, inner, column, panel,
                 reinterpret_cast<float*>(packed) + PackedOffset(k, inner, panel.depth, column));
    }
  }
}

// Adds to c. A transposed b has each of its rows gathered first.
void IntegerGemm(const Loops& loops, const Product& product, Scratch scratch) {
  const int64_t width = SizeOf(product.dtype);
  const Walk across(product.n, product.b.stride);
  std::byte* gathered = scratch.Take(product.n * width);
  for (int64_t inner = 0; inner < product.k; ++inner) {
    const std::byte* row = product.b.At(inner, 0, width).data;
    if (product.b.transposed) across.Gather(gathered, row, width, 0, product.n);
    for (int64_t i = 0; i < product.m; ++i) {
      loops.add_multiple[product.dtype](product.c + i * product.c_stride * width,
                                        product.a.At(i, inner, width).data,
                                        product.b.transposed ? gathered : row, product.n);
    }
  }
}

}  // namespace

bool ReadsPacked(const Loops& loops, Dtype dtype, int64_t m, int64_t n, int64_t k) {
  return dtype == Dtype::kF32 && loops.multiply != nullptr && m >= 12 && n >= 8 && k > 0;
}

void CompileGemm() {
  constexpr int64_t kSize = 64;
  const std::vector<float> zeros(kSize * kSize);
  std::vector<float> result(kSize * kSize);
  for (const bool transposed : {false, true}) {
    for (const int64_t rows : {int64_t{1}, int64_t{4}, kSize}) {
      Sgemm(rows, kSize, kSize, Matrix::Of(zeros.data(), kSize),
            Matrix::Of(zeros.data(), kSize, transposed),
            reinterpret_cast<std::byte*>(result.data()), kSize, /*accumulate=*/false);
    }
  }
}

Packing PackingOf(const Loops& loops, int input, int64_t k, int64_t n, bool transposed) {
  return {input, absl::StrCat("strips ", k, transposed ? " transposed" : ""),
          k * RoundUp(n, kPackedWidth) * int64_t{sizeof(float)},
          [=, &loops](const std::byte* weights, std::byte* packed) {
            Pack(loops, {weights, transposed ? k : n, transposed}, k, n, packed);
          }};
}

void Gemm(const Loops& loops, const Product& product, Scratch scratch) {
  const auto& [dtype, m, n, k, a, b, bias, c, c_stride, packed_b, accumulate, rows_apart] = product;
  if (ReadsPacked(loops, dtype, m, n, k)) return SgemmInPanels(loops, product, scratch);
  if (rows_apart && dtype == Dtype::kF32 && loops.multiply != nullptr && k > 0) {
    return SgemmInPanels(loops, product, scratch);
  }
  if (rows_apart && m > 1) {
    for (int64_t row = 0; row < m; ++row) {
      Product one = product;
      one.m = 1;
      one.a = a.At(row, 0, SizeOf(dtype));
      one.c = c + row * c_stride * SizeOf(dtype);
      Gemm(loops, one, scratch);
    }
    return;
  }
  const bool integers = kIntegers.contains(dtype);
  const bool adds = accumulate || bias != nullptr || integers;
  for (int64_t row = 0; row < m && !accumulate && (adds || k == 0); ++row) {
    std::byte* to = c + row * c_stride * SizeOf(dtype);
    bias != nullptr ? std::memcpy(to, bias, n * SizeOf(dtype))
                    : std::memset(to, 0, n * SizeOf(dtype));
  }
  if (k == 0) return;  // oneDNN would write nothing.
  if (integers) return IntegerGemm(loops, product, scratch);
  if (dtype == Dtype::kF32) {
    if (m == 1 || n == 1) return SgemmInPieces(m, n, k, a, b, c, c_stride, adds, scratch);
    return Sgemm(m, n, k, a, b, c, c_stride, adds);
  }
  static_assert(sizeof(dim_t) == sizeof(int64_t));
  // BLIS's interface has no const.
  const auto data = [](const Matrix& matrix) {
    return reinterpret_cast<double*>(const_cast<std::byte*>(matrix.data));
  };
  double alpha = 1;
  double beta = adds ? 1 : 0;
  bli_dgemm(a.transposed ? BLIS_TRANSPOSE : BLIS_NO_TRANSPOSE,
            b.transposed ? BLIS_TRANSPOSE : BLIS_NO_TRANSPOSE, m, n, k, &alpha, data(a), a.stride,
            1, data(b), b.stride, 1, &beta, reinterpret_cast<double*>(c), c_stride, 1);
}

}  // namespace opmux::cpu

#include "kernels/cpu/gemm/gemm.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/core/walk.h"

namespace opmux::cpu {

namespace {

template <class T>
const T* ElementOf(const Matrix& matrix, int64_t row, int64_t column) {
  return reinterpret_cast<const T*>(matrix.At(row, column, sizeof(T)).data);
}

template <class T>
T* TakeElements(Scratch& scratch, int64_t count) {
  return reinterpret_cast<T*>(scratch.Take(count * int64_t{sizeof(T)}));
}

// From the element (inner, column) of b on.
template <class T>
void PackStrips(const Loops& loops, const Matrix& b, int64_t inner, int64_t column,
                const Panel<T>& panel, T* strips) {
  constexpr int64_t kWidth = kStripWidth<T>;
  const int64_t whole = panel.columns / kWidth * kWidth;
  if (whole < panel.columns) std::fill_n(strips + whole * panel.depth, kWidth * panel.depth, 0);
  const T* from = ElementOf<T>(b, inner, column);
  for (int64_t first = 0; b.transposed && first < panel.columns; first += kWidth) {
    loops.transpose[std::countr_zero(sizeof(T))](
        strips + first * panel.depth, kWidth, from + first * b.stride, b.stride,
        std::min(kWidth, panel.columns - first), panel.depth);
  }
  for (int64_t i = 0; !b.transposed && i < panel.depth; ++i, from += b.stride) {
    T* to = strips + i * kWidth;
    for (int64_t first = 0; first < whole; first += kWidth) {
      __builtin_prefetch(from + 4 * b.stride + first);
      std::memcpy(to + first * panel.depth, from + first, kWidth * sizeof(T));
    }
    std::copy(from + whole, from + panel.columns, to + whole * panel.depth);
  }
}

constexpr int64_t kDeepestPanel = 256;

// A longer sum is cut into pieces, whose results are added in f64. Otherwise it could stall.
constexpr int64_t kLongestSum = 64 * kDeepestPanel;

// How many terms of each sum one panel holds. It follows from k alone, since it affects rounding.
int64_t PanelDepth(int64_t k) {
  if (k > kLongestSum) return kDeepestPanel / 2;
  return std::min(kDeepestPanel, RoundUp(CeilDiv(k, CeilDiv(k, kDeepestPanel)), 16));
}

// A packed matrix is a row of blocks of this many columns, each with its panels one after another.
constexpr int64_t kPackedWidth = 64;

// Where a panel begins in a packed matrix, in elements. It may begin inside a block.
int64_t PackedOffset(int64_t k, int64_t inner, int64_t depth, int64_t column) {
  const int64_t within = column % kPackedWidth;
  return (column - within) * k + inner * kPackedWidth + within * depth;
}

template <class T>
constexpr int64_t kWidestPanel = 16 * kStripWidth<T>;

// Takes the terms from `begin` to `end`. A panel of b stays in the L2 cache while a passes by, a
// few rows at a time and where it lies.
template <class T>
void MultiplyInPanels(const Loops& loops, const Product& product, int64_t begin, int64_t end,
                      Scratch scratch) {
  constexpr int64_t kTransposedRows = 3 * kStripWidth<T>;
  const auto& [dtype, m, n, k, a, b, bias, c, c_stride, packed_b, accumulate, vector] = product;
  T* strips = TakeElements<T>(scratch, kWidestPanel<T> * kDeepestPanel);
  T* rows_of_a = TakeElements<T>(scratch, kTransposedRows * kDeepestPanel);
  const auto* packed = reinterpret_cast<const T*>(packed_b.matrix);
  const int64_t depth = PanelDepth(k);
  // With few rows, as in inference, reading the weights takes as long as multiplying them. Narrow
  // panels let the two overlap.
  const bool overlap = m <= 96 && b.transposed && b.stride == k && k <= 4096;
  const int64_t width = overlap ? 64 : kWidestPanel<T>;
  Panel<T> panel = {
      .a_stride = a.transposed ? kDeepestPanel : a.stride, .strips = strips, .c_stride = c_stride};
  for (int64_t column = 0; column < n; column += panel.columns) {
    const int64_t packed_column = packed_b.first + column;
    panel.columns = std::min(
        packed != nullptr ? kPackedWidth - packed_column % kPackedWidth : width, n - column);
    // After the last panel comes the first of the next tile, and a prefetch cannot fault.
    if (packed != nullptr && m > 6) {
      const int64_t next_block = RoundUp(packed_column + 1, kPackedWidth);
      panel.ahead = absl::MakeSpan(packed + next_block * k, kPackedWidth * k);
    } else if (packed == nullptr && overlap) {
      panel.ahead = absl::MakeSpan(ElementOf<T>(b, 0, column + panel.columns), width * k);
    }
    for (int64_t inner = begin; inner < end; inner += depth) {
      panel.depth = std::min(depth, k - inner);
      if (packed != nullptr) {
        panel.strips = packed + PackedOffset(k, inner, panel.depth, packed_column);
        // One pass fetches just ahead of itself. With one or two rows it is at the speed of memory.
        if (m > 2 && m <= 6)
          panel.ahead = {panel.strips + 1024, static_cast<size_t>(kPackedWidth * depth)};
      } else {
        PackStrips(loops, b, inner, column, panel, strips);
      }
      for (int64_t row = 0; row < m; row += panel.rows) {
        panel.rows = a.transposed ? std::min(kTransposedRows, m - row) : m;
        panel.a = ElementOf<T>(a, row, inner);
        if (a.transposed) {
          loops.transpose[std::countr_zero(sizeof(T))](rows_of_a, kDeepestPanel, panel.a, a.stride,
                                                       panel.depth, panel.rows);
          panel.a = rows_of_a;
        }
        panel.c = reinterpret_cast<T*>(c) + row * c_stride + column;
        const T* first_addend =
            bias != nullptr ? reinterpret_cast<const T*>(bias) + column : nullptr;
        panel.addend = inner > begin || accumulate ? panel.c : first_addend;
        panel.addend_stride = inner > begin || accumulate ? c_stride : 0;
        std::get<ProductLoops<T>>(loops.products).multiply(panel);
      }
    }
  }
}

// Gives c what the products are added to, unless it holds that already.
void WriteAddends(const Product& product) {
  const int64_t width = SizeOf(product.dtype);
  for (int64_t row = 0; row < product.m && !product.accumulate; ++row) {
    std::byte* to = product.c + row * product.c_stride * width;
    product.bias != nullptr ? std::memcpy(to, product.bias, product.n * width)
                            : std::memset(to, 0, product.n * width);
  }
}

// Adds to c, a block of results at a time.
template <class T>
void MultiplyInPieces(const Loops& loops, const Product& product, Scratch scratch) {
  constexpr int64_t kRows = 96;
  constexpr int64_t kColumns = 64;
  const int64_t terms = 16 * PanelDepth(product.k);
  auto* sums = TakeElements<double>(scratch, kRows * kColumns);
  T* piece = TakeElements<T>(scratch, kRows * kColumns);
  for (int64_t row = 0; row < product.m; row += kRows) {
    for (int64_t column = 0; column < product.n; column += kColumns) {
      const int64_t n = std::min(kColumns, product.n - column);
      const Product block = {
          .m = std::min(kRows, product.m - row),
          .n = n,
          .k = product.k,
          .a = product.a.At(row, 0, sizeof(T)),
          .b = product.b.At(0, column, sizeof(T)),
          .c = reinterpret_cast<std::byte*>(piece),
          .c_stride = n,
          .packed_b = {product.packed_b.matrix, product.packed_b.first + column}};
      T* c = reinterpret_cast<T*>(product.c) + row * product.c_stride + column;
      for (int64_t i = 0; i < block.m; ++i) std::copy_n(c + i * product.c_stride, n, sums + i * n);
      for (int64_t at = 0; at < product.k; at += terms) {
        MultiplyInPanels<T>(loops, block, at, std::min(at + terms, product.k), scratch);
        for (int64_t i = 0; i < block.m * n; ++i) sums[i] += piece[i];
      }
      for (int64_t i = 0; i < block.m; ++i) std::copy_n(sums + i * n, n, c + i * product.c_stride);
    }
  }
}

// Adds to c. Both operands run along k, so each vector lane has a sum of its own.
template <class T>
void MultiplyByVector(const Loops& loops, const Product& product) {
  constexpr int64_t kTerms = 1024;
  const auto dot = std::get<ProductLoops<T>>(loops.products).dot;
  for (int64_t row = 0; row < product.m; ++row) {
    T& result = reinterpret_cast<T*>(product.c)[row * product.c_stride];
    double sum = result;
    for (int64_t at = 0, count = 0; at < product.k; at += count) {
      count = product.k - at < kTerms + kGranule ? product.k - at : kTerms;
      sum += dot(ElementOf<T>(product.a, row, at), ElementOf<T>(product.b, at, 0), count);
    }
    result = static_cast<T>(sum);
  }
}

template <class T>
void FloatGemm(const Loops& loops, const Product& product, Scratch scratch) {
  const bool dots = product.b_is_vector && !product.a.transposed && product.k >= kGranule;
  if (!dots && product.k > 0 && product.k <= kLongestSum) {
    return MultiplyInPanels<T>(loops, product, 0, product.k, scratch);
  }
  WriteAddends(product);
  if (dots) return MultiplyByVector<T>(loops, product);
  if (product.k > 0) MultiplyInPieces<T>(loops, product, scratch);
}

void Pack(const Loops& loops, const Matrix& b, int64_t k, int64_t n, float* packed) {
  for (int64_t column = 0; column < n; column += kPackedWidth) {
    for (int64_t inner = 0; inner < k; inner += PanelDepth(k)) {
      const Panel<float> panel = {.columns = std::min(kPackedWidth, n - column),
                                  .depth = std::min(PanelDepth(k), k - inner)};
      PackStrips(loops, b, inner, column, panel,
                 packed + PackedOffset(k, inner, panel.depth, column));
    }
  }
}

// A transposed b has each of its rows gathered first.
void IntegerGemm(const Loops& loops, const Product& product, Scratch scratch) {
  WriteAddends(product);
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

Packing PackingOf(const Loops& loops, int input, int64_t k, int64_t n, bool transposed) {
  return {input, absl::StrCat("strips ", k, transposed ? " transposed" : ""),
          k * RoundUp(n, kPackedWidth) * int64_t{sizeof(float)},
          [=, &loops](const std::byte* weights, std::byte* packed) {
            Pack(loops, {weights, transposed ? k : n, transposed}, k, n,
                 reinterpret_cast<float*>(packed));
          }};
}

void Gemm(const Loops& loops, const Product& product, Scratch scratch) {
  if (product.dtype == Dtype::kF32) return FloatGemm<float>(loops, product, scratch);
  if (product.dtype == Dtype::kF64) return FloatGemm<double>(loops, product, scratch);
  IntegerGemm(loops, product, scratch);
}

}  // namespace opmux::cpu

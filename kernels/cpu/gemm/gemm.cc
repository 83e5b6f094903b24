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

bool LiesInRows(const Matrix& matrix) { return !matrix.transposed && matrix.source == nullptr; }

// Copies the first rows and columns of a matrix that does not lie in rows.
template <class T>
void GatherRows(const Loops& loops, const Matrix& from, int64_t rows, int64_t columns, T* to,
                int64_t stride) {
  if (from.source == nullptr) {
    loops.transpose[std::countr_zero(sizeof(T))](to, stride, from.data, from.stride, columns, rows);
  } else if constexpr (std::is_same_v<T, float>) {
    from.source->Gather(from.top, rows, from.left, columns, to, stride);
  }
}

// From the element (inner, column) of b on.
template <class T>
void PackStrips(const Loops& loops, const Matrix& b, int64_t inner, int64_t column,
                const Panel<T>& panel, T* strips) {
  constexpr int64_t kWidth = kStripWidth<T>;
  const int64_t whole = panel.columns / kWidth * kWidth;
  if (whole < panel.columns) std::fill_n(strips + whole * panel.depth, kWidth * panel.depth, 0);
  if (!LiesInRows(b)) {
    for (int64_t first = 0; first < panel.columns; first += kWidth) {
      GatherRows(loops, b.At(inner, column + first, sizeof(T)), panel.depth,
                 std::min(kWidth, panel.columns - first), strips + first * panel.depth, kWidth);
    }
    return;
  }
  const T* from = ElementOf<T>(b, inner, column);
  for (int64_t i = 0; i < panel.depth; ++i, from += b.stride) {
    T* to = strips + i * kWidth;
    for (int64_t first = 0; first < whole; first += kWidth) {
      __builtin_prefetch(from + 4 * b.stride + first);
      std::memcpy(to + first * panel.depth, from + first, kWidth * sizeof(T));
    }
    std::copy(from + whole, from + panel.columns, to + whole * panel.depth);
  }
}

constexpr int64_t kDeepestPanel = 384;

// A longer sum is cut into pieces, whose results are added in f64. Otherwise it could stall.
constexpr int64_t kLongestSum = 16384;

// How many terms of each sum one panel holds. It follows from k alone, since it affects rounding.
int64_t PanelDepth(int64_t k) {
  if (k > kLongestSum) return 128;
  if (k <= kDeepestPanel) return RoundUp(k, 16);
  return RoundUp(CeilDiv(k, CeilDiv(k, kDeepestPanel)), 16);
}

// A packed matrix is its panels one after another, each with the strips of all columns.
template <class T>
const T* PackedAt(const PackedColumns& packed, int64_t inner, int64_t depth, int64_t column) {
  return reinterpret_cast<const T*>(packed.matrix) +
         inner * RoundUp(packed.columns, kStripWidth<T>) + (packed.first + column) * depth;
}

// Multiplies a band of c's columns by one panel at a time, so that the band stays in the L2 cache.
template <class T>
class PanelMultiplier {
 public:
  PanelMultiplier(const Loops& loops, const Product& product, Scratch scratch)
      : loops_(loops),
        product_(product),
        depth_(PanelDepth(product.k)),
        packed_(product.packed_b.matrix != nullptr),
        // With few rows, as in inference, reading the weights takes as long as multiplying them.
        // Narrow bands let the two overlap.
        overlap_(!packed_ && product.m <= 96 && product.b.transposed &&
                 product.b.stride == product.k && product.k <= 4096),
        strips_(TakeElements<T>(scratch, packed_ ? 0 : kWidestBand * depth_)),
        rows_of_a_(TakeElements<T>(scratch, kGatheredRows * depth_)) {}

  // Takes the terms from `begin` to `end`.
  void Run(int64_t begin, int64_t end) const {
    const int64_t band = packed_ ? 2 * kWidestBand : overlap_ ? 64 : kWidestBand;
    for (int64_t column = 0; column < product_.n; column += band) {
      for (int64_t inner = begin; inner < end; inner += depth_) {
        RunPanel(column, std::min(band, product_.n - column), inner, inner > begin);
      }
    }
  }

 private:
  static constexpr int64_t kWidestBand = 16 * kStripWidth<T>;
  static constexpr int64_t kBlockWidth = 4 * kStripWidth<T>;
  static constexpr int64_t kGatheredRows = 96;

  int64_t DepthAt(int64_t inner) const { return std::min(depth_, product_.k - inner); }

  void RunPanel(int64_t column, int64_t columns, int64_t inner, bool resume) const {
    const auto& [dtype, m, n, k, a, b, bias, c, c_stride, packed_b, accumulate, vector] = product_;
    Panel<T> panel = {
        .columns = columns, .depth = DepthAt(inner), .strips = strips_, .c_stride = c_stride};
    if (!packed_) PackStrips(loops_, b, inner, column, panel, strips_);
    if (overlap_) {  // After the last band comes the next tile's, and a prefetch cannot fault.
      panel.ahead = absl::MakeSpan(ElementOf<T>(b, 0, column + columns) + columns * inner,
                                   columns * panel.depth);
    }
    for (int64_t row = 0; row < m; row += panel.rows) {
      if (a.rows != nullptr) {
        panel.rows = m;
        if constexpr (std::is_same_v<T, float>) panel.a_rows = a.rows;
        panel.a_offsets = a.offsets + inner;
      } else if (LiesInRows(a)) {
        panel.rows = m;
        panel.a = ElementOf<T>(a, row, inner);
        panel.a_stride = a.stride;
        panel.a_is_cold = m > 96 && !packed_;
      } else {
        panel.rows = std::min(kGatheredRows, m - row);
        panel.a = rows_of_a_;
        panel.a_stride = depth_;
        GatherRows(loops_, a.At(row, inner, sizeof(T)), panel.rows, panel.depth, rows_of_a_,
                   depth_);
      }
      panel.c = reinterpret_cast<T*>(c) + row * c_stride + column;
      const T* first_addend = bias != nullptr ? reinterpret_cast<const T*>(bias) + column : nullptr;
      panel.addend = resume || accumulate ? panel.c : first_addend;
      panel.addend_stride = resume || accumulate ? c_stride : 0;
      packed_ ? MultiplyInBlocks(panel, column, inner) : Multiply(panel);
    }
  }

  // A block of the packed panel stays in cache while the rows pass by, and the next is fetched.
  void MultiplyInBlocks(Panel<T> panel, int64_t column, int64_t inner) const {
    const PackedColumns& packed = product_.packed_b;
    const int64_t end = column + panel.columns;
    for (int64_t at = column; at < end; at += panel.columns) {
      // A last block of one or two strips would be slow, so it takes one from the block before.
      const int64_t strips = CeilDiv(end - at, kStripWidth<T>);
      panel.columns = std::min((strips == 5 || strips == 6 ? 3 : 4) * kStripWidth<T>, end - at);
      panel.strips = PackedAt<T>(packed, inner, panel.depth, at);
      const bool last = at + panel.columns == end;
      const T* next = panel.strips + panel.columns * panel.depth;
      if (last && inner + depth_ < product_.k) {
        next = PackedAt<T>(packed, inner + depth_, DepthAt(inner + depth_), column);
      } else if (last) {  // The next band's, which may be the next tile's.
        next = PackedAt<T>(packed, 0, DepthAt(0),
                           packed.first + end < packed.columns ? end : -packed.first);
      }
      if (panel.rows > 6) panel.ahead = absl::MakeSpan(next, kBlockWidth * panel.depth);
      Multiply(panel);
      panel.c += panel.columns;
      if (panel.addend != nullptr) panel.addend += panel.columns;
    }
  }

  void Multiply(const Panel<T>& panel) const {
    std::get<ProductLoops<T>>(loops_.products).multiply(panel);
  }

  const Loops& loops_;
  const Product& product_;
  int64_t depth_;
  bool packed_;
  bool overlap_;
  T* strips_;
  T* rows_of_a_;
};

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
      const Product block = {.m = std::min(kRows, product.m - row),
                             .n = n,
                             .k = product.k,
                             .a = product.a.At(row, 0, sizeof(T)),
                             .b = product.b.At(0, column, sizeof(T)),
                             .c = reinterpret_cast<std::byte*>(piece),
                             .c_stride = n,
                             .packed_b = {product.packed_b.matrix, product.packed_b.columns,
                                          product.packed_b.first + column}};
      T* c = reinterpret_cast<T*>(product.c) + row * product.c_stride + column;
      for (int64_t i = 0; i < block.m; ++i) std::copy_n(c + i * product.c_stride, n, sums + i * n);
      for (int64_t at = 0; at < product.k; at += terms) {
        PanelMultiplier<T>(loops, block, scratch).Run(at, std::min(at + terms, product.k));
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
    return PanelMultiplier<T>(loops, product, scratch).Run(0, product.k);
  }
  WriteAddends(product);
  if (dots) return MultiplyByVector<T>(loops, product);
  if (product.k > 0) MultiplyInPieces<T>(loops, product, scratch);
}

template <class T>
void PackPanels(const Loops& loops, const Matrix& b, int64_t k, int64_t n, T* packed) {
  constexpr int64_t kBand = 16 * kStripWidth<T>;
  for (int64_t inner = 0; inner < k; inner += PanelDepth(k)) {
    const int64_t depth = std::min(PanelDepth(k), k - inner);
    for (int64_t column = 0; column < n; column += kBand) {
      const Panel<T> panel = {.columns = std::min(kBand, n - column), .depth = depth};
      PackStrips(loops, b, inner, column, panel, packed + column * depth);
    }
    packed += depth * RoundUp(n, kStripWidth<T>);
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

void Pack(const Loops& loops, Dtype dtype, const Matrix& b, int64_t k, int64_t n,
          std::byte* packed) {
  dtype == Dtype::kF32 ? PackPanels(loops, b, k, n, reinterpret_cast<float*>(packed))
                       : PackPanels(loops, b, k, n, reinterpret_cast<double*>(packed));
}

int64_t PackedBytes(Dtype dtype, int64_t k, int64_t n) {
  return k * Scratch::Size(n * SizeOf(dtype));
}

Packing PackingOf(const Loops& loops, int input, int64_t k, int64_t n, bool transposed) {
  return {input, absl::StrCat("strips ", k, transposed ? " transposed" : ""),
          PackedBytes(Dtype::kF32, k, n), [=, &loops](const std::byte* weights, std::byte* packed) {
            Pack(loops, Dtype::kF32, {weights, transposed ? k : n, transposed}, k, n, packed);
          }};
}

void Gemm(const Loops& loops, const Product& product, Scratch scratch) {
  if (product.dtype == Dtype::kF32) return FloatGemm<float>(loops, product, scratch);
  if (product.dtype == Dtype::kF64) return FloatGemm<double>(loops, product, scratch);
  IntegerGemm(loops, product, scratch);
}

}  // namespace opmux::cpu

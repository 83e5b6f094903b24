// The inner loops of the matrix product of floats.
#include <algorithm>

#include "kernels/core/shape.h"
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/product_loops.cc"
#include "hwy/foreach_target.h"

#include "hwy/cache_control.h"
#include "kernels/cpu/simd/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr int kVectorsPerStrip = kStripWidth<T> / kLanes<T>;
constexpr int kMostRows = kLanes<float> >= 8 ? 6 : kLanes<float> == 4 ? 2 : 1;

// The sums take up to three quarters of the registers. Few rows take more strips, so that there are
// enough sums to hide the latency of each.
constexpr int MostStrips(int rows, int vectors_per_strip) {
  return vectors_per_strip == 1 ? 4 : std::clamp(8 / (rows * vectors_per_strip), 1, 2);
}

// Where a block of results goes, and what is added to it.
template <class T>
struct Block {
  T* c;
  int64_t c_stride;
  const T* addend;
  int64_t addend_stride;
};

template <class T>
Block<T> BlockAt(const Panel<T>& panel, int64_t row, int64_t column) {
  return {panel.c + row * panel.c_stride + column, panel.c_stride,
          panel.addend == nullptr ? nullptr : panel.addend + row * panel.addend_stride + column,
          panel.addend_stride};
}

template <int kRows, int kStrips, class T>
HWY_NOINLINE void MultiplyBlock(Panel<T>& panel, const T* a, const T* strips, Block<T> block) {
  const auto [c, c_stride, addend, addend_stride] = block;
  const hn::ScalableTag<T> d;
  constexpr int kVectors = kStrips * kVectorsPerStrip<T>;
  const int64_t a_stride = panel.a_stride;
  const int64_t depth = panel.depth;
  std::array<std::array<Vec<T>, kVectors>, kRows> sums;
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      sums[row][v] = hn::Zero(d);
      if (v % kVectorsPerStrip<T> < 2) hwy::Prefetch(c + row * c_stride + v * kLanes<T>);
    }
  }
  // It fetches as much as it reads, or half if more passes follow. With nothing to fetch, it asks
  // for a line that it has, which costs nothing.
  const int64_t pace = std::min(kStrips * kStripWidth<T> / (panel.rows > kRows ? 2 : 1),
                                std::ssize(panel.ahead) / depth);
  const T* ahead = pace > 0 ? panel.ahead.data() : strips;
  panel.ahead.remove_prefix(pace * depth);
#pragma GCC unroll 4
  for (int64_t i = 0; i < depth; ++i, ahead += pace) {
    __builtin_prefetch(ahead, 0, 2);
    std::array<Vec<T>, kVectors> b;
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      const T* line = strips + (v / kVectorsPerStrip<T> * depth + i) * kStripWidth<T>;
      b[v] = hn::Load(d, line + v % kVectorsPerStrip<T> * kLanes<T>);
    }
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Vec<T> x = hn::Set(d, a[row * a_stride + i]);
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(x, b[v], sums[row][v]);
    }
  }

#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      Vec<T> sum = sums[row][v];
      if (addend != nullptr) sum += hn::LoadU(d, addend + row * addend_stride + v * kLanes<T>);
      hn::StoreU(sum, d, c + row * c_stride + v * kLanes<T>);
    }
  }
}

// The last columns, which may be fewer than a block has, by way of a copy.
template <int kRows, int kStrips, class T>
void MultiplyEdge(Panel<T>& panel, const T* a, int64_t column, Block<T> block) {
  constexpr int64_t kWidth = kStrips * kStripWidth<T>;
  const int64_t width = panel.columns - column;
  if constexpr (kStrips > 1) {
    if (width <= kWidth - kStripWidth<T>) {
      return MultiplyEdge<kRows, kStrips - 1>(panel, a, column, block);
    }
  }
  const T* strips = panel.strips + column * panel.depth;
  if (width == kWidth) return MultiplyBlock<kRows, kStrips>(panel, a, strips, block);
  std::array<T, kRows * kWidth> edge;
  edge.fill(-T{0});  // Adding it changes no sum, not even the sign of a zero.
  for (int row = 0; block.addend != nullptr && row < kRows; ++row) {
    std::copy_n(block.addend + row * block.addend_stride, width, &edge[row * kWidth]);
  }
  MultiplyBlock<kRows, kStrips>(panel, a, strips, {edge.data(), kWidth, edge.data(), kWidth});
  for (int row = 0; row < kRows; ++row) {
    std::copy_n(&edge[row * kWidth], width, block.c + row * block.c_stride);
  }
}

template <int kRows, class T>
void MultiplyRows(Panel<T>& panel, int64_t first) {
  constexpr int kStrips = MostStrips(kRows, kVectorsPerStrip<T>);
  constexpr int64_t kWidth = kStrips * kStripWidth<T>;
  const T* a = panel.a + first * panel.a_stride;
  constexpr int64_t kAlwaysCached = 48;
  const int64_t next_rows =
      panel.rows <= kAlwaysCached ? 0 : std::min<int64_t>(panel.rows - first - kRows, kRows);
  const int64_t blocks = CeilDiv(panel.columns, kWidth);
  const int64_t share = RoundUp(CeilDiv(panel.depth, blocks), kStripWidth<T>);
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t end = next_rows > 0 ? std::min((block + 1) * share, panel.depth) : 0;
    for (int64_t i = block * share; i < end; i += kStripWidth<T>) {
      for (int row = 0; row < next_rows; ++row) {
        __builtin_prefetch(a + (kRows + row) * panel.a_stride + i, 0, 2);
      }
    }
    const int64_t column = block * kWidth;
    const Block<T> place = BlockAt(panel, first, column);
    if (block + 1 == blocks) return MultiplyEdge<kRows, kStrips>(panel, a, column, place);
    MultiplyBlock<kRows, kStrips>(panel, a, panel.strips + column * panel.depth, place);
  }
}

// `count` rows from `first` on, which are at most kRows, in one pass over b.
template <int kRows, class T>
void MultiplyFew(Panel<T>& panel, int64_t first, int64_t count) {
  if (count == kRows) return MultiplyRows<kRows>(panel, first);
  if constexpr (kRows > 1) MultiplyFew<kRows - 1>(panel, first, count);
}

// A pass with very few rows waits for the cache, so the last two share their rows evenly.
template <class T>
void MultiplyPanel(Panel<T>& panel) {
  for (int64_t row = 0, count = 0; row < panel.rows; row += count) {
    const int64_t left = panel.rows - row;
    count = left <= kMostRows ? left : std::min<int64_t>(CeilDiv(left, 2), kMostRows);
    MultiplyFew<kMostRows>(panel, row, count);
  }
}

template <class T>
HWY_FLATTEN T Dot(const T* a, const T* b, int64_t n) {
  const hn::ScalableTag<T> d;
  return FoldTerms<Fold::kSum, T>(
      n, [&](int64_t i) HWY_ATTR { return hn::LoadU(d, a + i) * hn::LoadU(d, b + i); });
}

void AddLoops(Loops& loops) {
  loops.products = {{&MultiplyPanel<float>, &Dot<float>}, {&MultiplyPanel<double>, &Dot<double>}};
}

}  // namespace
}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opmux::cpu {
OPMUX_DISPATCH(AddProductLoops)
}  // namespace opmux::cpu
#endif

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

// Spreads the fetching of Panel::ahead evenly over a panel's arithmetic.
struct Fetcher {
  const char* next;
  const char* end;
  int64_t pace;  // In bytes, for each line of b that is read.
};

// `width` is below the block's only for the last columns.
template <int kRows, int kStrips, bool kScattered, class T>
HWY_NOINLINE void MultiplyBlock(const Panel<T>& panel, int64_t first_row, int64_t column,
                                int64_t width, Fetcher& fetcher) {
  const hn::ScalableTag<T> d;
  constexpr int kVectors = kStrips * kVectorsPerStrip<T>;
  // The processor keeps up with one or two rows by itself. Full blocks mostly share the fetching.
  constexpr int kFetches = kRows <= 2 && kMostRows > 2 ? 0
                           : kRows < 6                 ? kStrips
                                                       : (kStrips + (kRows == 6)) / 2;
  const int64_t c_stride = panel.c_stride;
  const int64_t depth = panel.depth;
  const int32_t* offsets = panel.a_offsets;
  std::array<const T*, kRows> a;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    a[row] =
        kScattered ? panel.a_rows[first_row + row] : panel.a + (first_row + row) * panel.a_stride;
  }
  const T* strips = panel.strips + column * depth;
  T* c = panel.c + first_row * c_stride + column;
  std::array<std::array<Vec<T>, kVectors>, kRows> sums;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      sums[row][v] = hn::Zero(d);
      if (v % kVectorsPerStrip<T> == 0) hwy::Prefetch(c + row * c_stride + v * kLanes<T>);
    }
  }
  // With nothing else to fetch, it stays a little ahead in each of its own strips.
  const bool fetching = fetcher.next < fetcher.end;
  const int64_t gap =
      fetching ? std::min<int64_t>(fetcher.pace * kStrips / std::max(kFetches, 1), 64) : depth * 64;
  const int64_t pace = fetching ? gap * kFetches : 64;
  const char* ahead = fetching ? fetcher.next : reinterpret_cast<const char*>(strips) + 1024;
  if (fetching) fetcher.next += pace * depth;
#pragma GCC unroll 4
  for (int64_t i = 0; i < depth; ++i, ahead += pace) {
#pragma GCC unroll 4
    for (int fetch = 0; fetch < kFetches; ++fetch) {
      __builtin_prefetch(ahead + fetch * gap, 0, kRows < 6 ? 3 : 2);
    }
    std::array<Vec<T>, kVectors> b;
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      const T* line = strips + (v / kVectorsPerStrip<T> * depth + i) * kStripWidth<T>;
      b[v] = hn::Load(d, line + v % kVectorsPerStrip<T> * kLanes<T>);
    }
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Vec<T> x = hn::Set(d, a[row][kScattered ? offsets[i] : i]);
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(x, b[v], sums[row][v]);
    }
  }

  const int64_t addend_stride = panel.addend_stride;
  const T* addend =
      panel.addend == nullptr ? nullptr : panel.addend + first_row * addend_stride + column;
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v) {
    const int64_t at = v * kLanes<T>;
    const auto finish = [&](auto part) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        Vec<T> sum = sums[row][v];
        if (addend != nullptr) sum += part.Load(addend + row * addend_stride + at);
        part.Store(sum, c + row * c_stride + at);
      }
    };
    if (v < kVectors - kVectorsPerStrip<T> || at + kLanes<T> <= width) {
      finish(AllLanes<T>());
    } else if (at < width) {
      finish(FirstLanes<T>(width - at));
    }
  }
}

// The last columns, with as few strips as hold them.
template <int kRows, int kStrips, bool kScattered, class T>
HWY_INLINE void MultiplyEdge(const Panel<T>& panel, int64_t first_row, int64_t column,
                             Fetcher& fetcher) {
  const int64_t width = panel.columns - column;
  if constexpr (kStrips > 1) {
    if (width <= (kStrips - 1) * kStripWidth<T>) {
      return MultiplyEdge<kRows, kStrips - 1, kScattered>(panel, first_row, column, fetcher);
    }
  }
  MultiplyBlock<kRows, kStrips, kScattered>(panel, first_row, column, width, fetcher);
}

template <int kRows, bool kScattered, class T>
HWY_INLINE void MultiplyRows(const Panel<T>& panel, int64_t first, Fetcher& fetcher) {
  constexpr int kStrips = MostStrips(kRows, kVectorsPerStrip<T>);
  constexpr int64_t kWidth = kStrips * kStripWidth<T>;
  const int64_t next_rows =
      panel.a_is_cold ? std::min<int64_t>(panel.rows - first - kRows, kRows) : 0;
  const int64_t blocks = CeilDiv(panel.columns, kWidth);
  const int64_t share = next_rows > 0 ? RoundUp(CeilDiv(panel.depth, blocks), kStripWidth<T>) : 0;
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t end = std::min((block + 1) * share, panel.depth);
    for (int64_t i = block * share; i < end; i += kStripWidth<T>) {
      for (int row = 0; row < next_rows; ++row) {
        __builtin_prefetch(panel.a + (first + kRows + row) * panel.a_stride + i, 0, 2);
      }
    }
    const int64_t column = block * kWidth;
    if (block + 1 == blocks)
      return MultiplyEdge<kRows, kStrips, kScattered>(panel, first, column, fetcher);
    MultiplyBlock<kRows, kStrips, kScattered>(panel, first, column, kWidth, fetcher);
  }
}

// `count` rows from `first` on, which are at most kRows, in one pass over b.
template <int kRows, bool kScattered, class T>
HWY_INLINE void MultiplyFew(const Panel<T>& panel, int64_t first, int64_t count, Fetcher& fetcher) {
  if (count == kRows) return MultiplyRows<kRows, kScattered>(panel, first, fetcher);
  if constexpr (kRows > 1) MultiplyFew<kRows - 1, kScattered>(panel, first, count, fetcher);
}

template <bool kScattered, class T>
HWY_INLINE void MultiplyAllRows(const Panel<T>& panel, Fetcher& fetcher) {
  int64_t row = 0;
  if constexpr (kVectorsPerStrip<T> == 1) {  // Few columns leave registers for more rows.
    for (; panel.columns <= 3 * kStripWidth<T> && (panel.rows - row >= 12 || panel.rows - row == 8);
         row += 8) {
      MultiplyEdge<8, 3, kScattered>(panel, row, 0, fetcher);
    }
  }
  // A pass with very few rows waits for the cache, so the last two share their rows evenly.
  for (int64_t count = 0; row < panel.rows; row += count) {
    const int64_t left = panel.rows - row;
    count = left <= kMostRows ? left : std::min<int64_t>(CeilDiv(left, 2), kMostRows);
    MultiplyFew<kMostRows, kScattered>(panel, row, count, fetcher);
  }
}

template <class T>
void MultiplyPanel(const Panel<T>& panel) {
  const auto* ahead = reinterpret_cast<const char*>(panel.ahead.data());
  const int64_t bytes = std::ssize(panel.ahead) * int64_t{sizeof(T)};
  const int64_t lines =
      CeilDiv(panel.rows, kMostRows) * CeilDiv(panel.columns, kStripWidth<T>) * panel.depth;
  Fetcher fetcher = {ahead, ahead + bytes, bytes > 0 ? CeilDiv(bytes, lines) : 0};
  if (panel.a_rows == nullptr) return MultiplyAllRows<false>(panel, fetcher);
  if constexpr (std::is_same_v<T, float>) MultiplyAllRows<true>(panel, fetcher);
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

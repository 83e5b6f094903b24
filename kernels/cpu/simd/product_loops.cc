// The inner loops of the f32 matrix product, for the targets that have a fused multiply-add.
#include <algorithm>

#include "kernels/core/shape.h"
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/product_loops.cc"
#include "hwy/foreach_target.h"

#include "hwy/cache_control.h"
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
// The sums take three quarters of the registers.
constexpr int kMostRows = 6;
constexpr int kMostStrips = HWY_TARGET == HWY_AVX3 ? 4 : 1;
constexpr int kVectorsPerStrip = kStripWidth / kLanes<float>;

// Where a block of results goes, and what is added to it.
struct Block {
  float* c;
  int64_t c_stride;
  const float* addend;
  int64_t addend_stride;
};

Block BlockAt(const Panel& panel, int64_t row, int64_t column) {
  return {panel.c + row * panel.c_stride + column, panel.c_stride,
          panel.addend == nullptr ? nullptr : panel.addend + row * panel.addend_stride + column,
          panel.addend_stride};
}

template <int kRows, int kStrips>
HWY_NOINLINE void MultiplyBlock(Panel& panel, const float* a, const float* strips, Block block) {
  const auto [c, c_stride, addend, addend_stride] = block;
  const hn::ScalableTag<float> d;
  constexpr int kVectors = kStrips * kVectorsPerStrip;
  const int64_t a_stride = panel.a_stride;
  const int64_t depth = panel.depth;
  std::array<std::array<F32, kVectors>, kRows> sums;
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sums[row][v] = hn::Zero(d);
      hwy::Prefetch(c + row * c_stride + v * kLanes<float>);
    }
  }
  const auto step = [&](int64_t i) HWY_ATTR {
    std::array<F32, kVectors> b;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const float* line = strips + (v / kVectorsPerStrip * depth + i) * kStripWidth;
      b[v] = hn::Load(d, line + v % kVectorsPerStrip * kLanes<float>);
      if (kMostStrips == 1 && v == 0) hwy::Prefetch(line + 8 * kStripWidth);
    }
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const F32 x = hn::Set(d, a[row * a_stride + i]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(x, b[v], sums[row][v]);
    }
  };
  constexpr int64_t kAheadPerStep = kStrips * kStripWidth / 4;
  const float* ahead = panel.ahead.data();
  const int64_t fetching = std::min<int64_t>(depth, std::ssize(panel.ahead) / kAheadPerStep);
  panel.ahead.remove_prefix(fetching * kAheadPerStep);
  int64_t i = 0;
  for (; i < fetching; ++i) {
    __builtin_prefetch(ahead + i * kAheadPerStep, 0, 2);
    step(i);
  }
#pragma GCC unroll 2
  for (; i < depth; ++i) step(i);

#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      F32 sum = sums[row][v];
      if (addend != nullptr) sum += hn::LoadU(d, addend + row * addend_stride + v * kLanes<float>);
      hn::StoreU(sum, d, c + row * c_stride + v * kLanes<float>);
    }
  }
}

// The last columns, which may be fewer than a block has, by way of a copy.
template <int kRows, int kStrips>
void MultiplyEdge(Panel& panel, const float* a, int64_t column, Block block) {
  constexpr int64_t kWidth = kStrips * kStripWidth;
  const int64_t width = panel.columns - column;
  if constexpr (kStrips > 1) {
    if (width <= kWidth - kStripWidth)
      return MultiplyEdge<kRows, kStrips - 1>(panel, a, column, block);
  }
  const float* strips = panel.strips + column * panel.depth;
  if (width == kWidth) return MultiplyBlock<kRows, kStrips>(panel, a, strips, block);
  std::array<float, kRows * kWidth> edge;
  edge.fill(-0.0F);  // Adding it changes no sum, not even the sign of a zero.
  for (int row = 0; block.addend != nullptr && row < kRows; ++row) {
    std::copy_n(block.addend + row * block.addend_stride, width, &edge[row * kWidth]);
  }
  MultiplyBlock<kRows, kStrips>(panel, a, strips, {edge.data(), kWidth, edge.data(), kWidth});
  for (int row = 0; row < kRows; ++row) {
    std::copy_n(&edge[row * kWidth], width, block.c + row * block.c_stride);
  }
}

template <int kRows>
void MultiplyRows(Panel& panel, int64_t first) {
  constexpr int64_t kWidth = kMostStrips * kStripWidth;
  const float* a = panel.a + first * panel.a_stride;
  const int64_t next_rows = std::min<int64_t>(panel.rows - first - kRows, kRows);
  const int64_t blocks = CeilDiv(panel.columns, kWidth);
  const int64_t share = RoundUp(CeilDiv(panel.depth, blocks), 16);
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t i = block * share; i < std::min((block + 1) * share, panel.depth); i += 16) {
      for (int row = 0; row < next_rows; ++row) {
        __builtin_prefetch(a + (kRows + row) * panel.a_stride + i, 0, 2);
      }
    }
    const int64_t column = block * kWidth;
    const Block place = BlockAt(panel, first, column);
    if (block + 1 == blocks) return MultiplyEdge<kRows, kMostStrips>(panel, a, column, place);
    MultiplyBlock<kRows, kMostStrips>(panel, a, panel.strips + column * panel.depth, place);
  }
}

void MultiplyPanel(Panel& panel) {
  int64_t row = 0;
  for (; panel.rows - row >= kMostRows; row += kMostRows) MultiplyRows<kMostRows>(panel, row);
  for (; panel.rows - row >= 4; row += 4) MultiplyRows<4>(panel, row);
  for (; panel.rows - row >= 2; row += 2) MultiplyRows<2>(panel, row);
  if (row < panel.rows) MultiplyRows<1>(panel, row);
}

void AddLoops(Loops& loops) { loops.multiply = &MultiplyPanel; }
#else
void AddLoops(Loops& /*loops*/) {}
#endif

}  // namespace
}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opmux::cpu {
OPMUX_DISPATCH(AddProductLoops)
}  // namespace opmux::cpu
#endif

// Loops that move bytes without looking at them.
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/move_loops.cc"
#include "hwy/foreach_target.h"

#include "hwy/cache_control.h"
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR
// Each block of 16 bytes comes from `stride` after the one before.
template <class D, class T>
HWY_INLINE hn::Vec<D> LoadBlocks(D d, const T* from, int64_t stride) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) * sizeof(T) / 16;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadBlocks(half, from + kBlocks / 2 * stride, stride),
                       LoadBlocks(half, from, stride));
  }
}

// Transposes 16 bytes of as many rows as a vector has lanes. Each block of the vectors holds a
// square, which log2(side) perfect shuffles of its rows transpose.
template <class D, class T>
HWY_INLINE void TransposeSquares(D d, T* to, int64_t to_stride, const T* from,
                                 int64_t from_stride) {
  constexpr int kSide = 16 / sizeof(T);
  std::array<hn::Vec<decltype(d)>, kSide> rows;
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) {
    rows[i] = LoadBlocks(d, from + i * from_stride, kSide * from_stride);
  }
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
    const auto before = rows;
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      rows[2 * i] = hn::InterleaveLower(d, before[i], before[i + kSide / 2]);
      rows[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kSide / 2]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[i], d, to + i * to_stride);
}

// Splits interleaved colour channels, and returns how many pixels it did.
template <class T>
HWY_INLINE int64_t SplitThree(T* to, int64_t to_stride, const T* from, int64_t pixels) {
  const hn::ScalableTag<T> d;
  int64_t i = 0;
  for (; i + kLanes<T> <= pixels; i += kLanes<T>) {
    Vec<T> a, b, c;
    hn::LoadInterleaved3(d, from + 3 * i, a, b, c);
    hn::StoreU(a, d, to + i);
    hn::StoreU(b, d, to + to_stride + i);
    hn::StoreU(c, d, to + 2 * to_stride + i);
  }
  return i;
}

// The reverse.
template <class T>
HWY_INLINE int64_t JoinThree(T* to, const T* from, int64_t from_stride, int64_t pixels) {
  const hn::ScalableTag<T> d;
  int64_t i = 0;
  for (; i + kLanes<T> <= pixels; i += kLanes<T>) {
    hn::StoreInterleaved3(hn::LoadU(d, from + i), hn::LoadU(d, from + from_stride + i),
                          hn::LoadU(d, from + 2 * from_stride + i), d, to + 3 * i);
  }
  return i;
}
#endif

template <class T>
void Transpose(void* out, int64_t to_stride, const void* in, int64_t from_stride, int64_t rows,
               int64_t columns) {
  T* to = static_cast<T*>(out);
  const T* from = static_cast<const T*>(in);
  int64_t done_rows = 0;
  int64_t done_columns = 0;
#if HWY_TARGET != HWY_SCALAR
  constexpr int64_t kSide = 16 / sizeof(T);
  if (columns == 3 && from_stride == 3) {
    done_rows = SplitThree(to, to_stride, from, rows);
    done_columns = 3;
  } else if (rows == 3 && to_stride == 3) {
    done_rows = 3;
    done_columns = JoinThree(to, from, from_stride, columns);
  } else {
    done_rows = rows / kSide * kSide;
    done_columns = columns / kSide * kSide;
    for (int64_t c = 0; c < done_columns; c += kSide) {
      int64_t r = 0;
      const auto take = [&](auto d) HWY_ATTR {
        for (const int64_t lanes = hn::MaxLanes(d); r + lanes <= rows; r += lanes) {
          TransposeSquares(d, to + c * to_stride + r, to_stride, from + r * from_stride + c,
                           from_stride);
        }
      };
      if constexpr (sizeof(T) >= 4) take(hn::ScalableTag<T>());
      take(hn::Full128<T>());
    }
  }
#endif
  for (int64_t c = done_columns; c < columns; ++c) {
    for (int64_t r = 0; r < done_rows; ++r) to[c * to_stride + r] = from[r * from_stride + c];
  }
  for (int64_t r = done_rows; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) to[c * to_stride + r] = from[r * from_stride + c];
  }
}

void Stream(void* to, const void* from, int64_t bytes) {
  const hn::ScalableTag<uint64_t> d;
#pragma GCC unroll 4
  for (int64_t i = 0; i < bytes / 8; i += kLanes<uint64_t>) {
    hn::Stream(hn::Load(d, static_cast<const uint64_t*>(from) + i), d,
               static_cast<uint64_t*>(to) + i);
  }
}

void Fence() { hwy::FlushStream(); }

void AddLoops(Loops& loops) {
  loops.transpose = {&Transpose<uint8_t>, &Transpose<uint16_t>, &Transpose<uint32_t>,
                     &Transpose<uint64_t>};
  loops.stream = &Stream;
  loops.fence = &Fence;
}

}  // namespace
}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opmux::cpu {
OPMUX_DISPATCH(AddMoveLoops)
}  // namespace opmux::cpu
#endif

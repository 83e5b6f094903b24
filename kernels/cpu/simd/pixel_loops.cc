// Loops over images that have their channels last, so that a vector holds channels of one pixel.
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/pixel_loops.cc"
#include "hwy/foreach_target.h"

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStep = kLanes<float>;
using Floats = hn::ScalableTag<float>;

enum class TapFold : uint8_t { kWeightedSum, kMean, kMax };

template <TapFold kFold, int kPixels, int kVectors, class Part>
HWY_INLINE void FoldBlock(const PixelRun& run, int64_t pixel, int64_t channel, Part part) {
  std::array<std::array<F32, kVectors>, kPixels> totals;
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    F32 start = hn::Set(Floats(), kFold == TapFold::kMax ? -INFINITY : 0.0F);
    if (run.bias != nullptr) start = part.Load(run.bias + channel + v * kStep);
#pragma GCC unroll 4
    for (int p = 0; p < kPixels; ++p) totals[p][v] = start;
  }
  const int64_t pixel_stride = run.pixel_stride;
  for (int64_t line = 0; line < run.lines; ++line) {
    int64_t x = pixel * pixel_stride + line * run.line_stride + channel;
    int64_t w = line * run.weight_line_stride + channel;
    for (int64_t tap = 0; tap < run.taps; ++tap, x += run.tap_stride, w += run.channels) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        F32 weight = hn::Zero(Floats());
        if constexpr (kFold == TapFold::kWeightedSum) weight = part.Load(run.weights + w + v * kStep);
#pragma GCC unroll 4
        for (int p = 0; p < kPixels; ++p) {
          const F32 value = part.Load(run.x + x + p * pixel_stride + v * kStep);
          F32& total = totals[p][v];
          if constexpr (kFold == TapFold::kWeightedSum) total = hn::MulAdd(value, weight, total);
          if constexpr (kFold == TapFold::kMean) total += value;
          if constexpr (kFold == TapFold::kMax) total = Maximum(total, value);
        }
      }
    }
  }
  const F32 divisor = hn::Set(Floats(), run.divisor);
  const int64_t channels = run.channels;
  float* out = run.out + pixel * channels + channel;
#pragma GCC unroll 4
  for (int p = 0; p < kPixels; ++p) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      part.Store(kFold == TapFold::kMean ? totals[p][v] / divisor : totals[p][v],
                 out + p * channels + v * kStep);
    }
  }
}

// Takes kPixels at a time, and the rest as one smaller block.
template <TapFold kFold, int kPixels>
HWY_INLINE void FoldPixels(const PixelRun& run, int64_t pixel) {
  constexpr int kVectors = kPixels > 2 ? 2 : 4;
  for (; pixel + kPixels <= run.pixels; pixel += kPixels) {
    int64_t channel = 0;
    for (; channel + kVectors * kStep <= run.channels; channel += kVectors * kStep) {
      FoldBlock<kFold, kPixels, kVectors>(run, pixel, channel, AllLanes<float>());
    }
    SweepInParts<float>(run.channels - channel, [&](auto part, int64_t i) HWY_ATTR {
      FoldBlock<kFold, kPixels, 1>(run, pixel, channel + i, part);
    });
  }
  if constexpr (kPixels > 1) FoldPixels<kFold, kPixels - 1>(run, pixel);
}

template <TapFold kFold>
HWY_FLATTEN void FoldTaps(const PixelRun& run) {
  FoldPixels<kFold, 4>(run, 0);
}

HWY_FLATTEN void CopyRuns(float* to, int64_t to_stride, const float* from, int64_t from_stride,
                          int64_t count, int64_t length) {
  // Short runs are the usual ones, so the inner loop goes across them.
  SweepInParts<float>(length, [&](auto part, int64_t i) HWY_ATTR {
    if (from == nullptr) {
      for (int64_t run = 0; run < count; ++run) part.Store(hn::Zero(Floats()), to + run * to_stride + i);
      return;
    }
#pragma GCC unroll 2
    for (int64_t run = 0; run < count; ++run) {
      part.Store(part.Load(from + run * from_stride + i), to + run * to_stride + i);
    }
  });
}

HWY_INLINE std::array<F32, 4> InputTransform(F32 a, F32 b, F32 c, F32 d) {
  return {a - c, b + c, c - b, b - d};
}

HWY_INLINE std::array<F32, 2> OutputTransform(F32 a, F32 b, F32 c, F32 d) {
  return {a + b + c, b - c - d};
}

HWY_FLATTEN void FromPatch(float* rows, int64_t stride, const std::array<const float*, 16>& pixels,
                           int64_t channels) {
  SweepInParts<float>(channels, [&](auto part, int64_t i) HWY_ATTR {
    std::array<std::array<F32, 4>, 4> columns;
#pragma GCC unroll 4
    for (int x = 0; x < 4; ++x) {
      columns[x] = InputTransform(part.Load(pixels[x] + i), part.Load(pixels[4 + x] + i),
                                  part.Load(pixels[8 + x] + i), part.Load(pixels[12 + x] + i));
    }
    float* to = rows + i;
#pragma GCC unroll 4
    for (int y = 0; y < 4; ++y) {
      const auto line = InputTransform(columns[0][y], columns[1][y], columns[2][y], columns[3][y]);
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x, to += stride) part.Store(line[x], to);
    }
  });
}

HWY_FLATTEN bool ToSquare(const std::array<float*, 4>& pixels, const float* rows, int64_t stride,
                          const float* bias, int64_t channels) {
  const F32 zero = hn::Zero(Floats());
  F32 probe = zero;  // Zero times a result is NaN unless that is finite.
  SweepInParts<float>(channels, [&](auto part, int64_t i) HWY_ATTR {
    std::array<std::array<F32, 2>, 4> lines;
    const float* from = rows + i;
#pragma GCC unroll 4
    for (int y = 0; y < 4; ++y, from += 4 * stride) {
      lines[y] = OutputTransform(part.Load(from), part.Load(from + stride),
                                 part.Load(from + 2 * stride), part.Load(from + 3 * stride));
    }
    const F32 addend = bias != nullptr ? part.Load(bias + i) : zero;
#pragma GCC unroll 2
    for (int x = 0; x < 2; ++x) {
      const auto column = OutputTransform(lines[0][x], lines[1][x], lines[2][x], lines[3][x]);
      const F32 upper = column[0] + addend;
      const F32 lower = column[1] + addend;
      part.Store(upper, pixels[x] + i);
      part.Store(lower, pixels[2 + x] + i);
      probe += hn::MulAdd(upper, zero, lower * zero);
    }
  });
  return hn::AllFalse(Floats(), IsNan(probe));
}

void AddLoops(Loops& loops) {
  loops.pixels = {&FoldTaps<TapFold::kWeightedSum>, &FoldTaps<TapFold::kMean>, &FoldTaps<TapFold::kMax>,
                  &CopyRuns, &FromPatch, &ToSquare};
}

}  // namespace
}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opmux::cpu {
OPMUX_DISPATCH(AddPixelLoops)
}  // namespace opmux::cpu
#endif

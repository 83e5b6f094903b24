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
        if constexpr (kFold == TapFold::kWeightedSum)
          weight = part.Load(run.weights + w + v * kStep);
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

// Each input is loaded once for all the pixels that read it. Those before `low` and from `high` on
// are padding, and `x` is where input 0 would be.
template <int kTaps, int kStride, int kPixels, bool kPadded, class Part>
HWY_INLINE void SlideBlock(const DepthwiseLine& line, int64_t x, int64_t low, int64_t high,
                           float* out, int64_t count, int64_t channel, Part part) {
  constexpr int kInputs = (kPixels - 1) * kStride + kTaps;
  const int64_t step = line.channels;
  const F32 start = line.bias != nullptr ? part.Load(line.bias + channel) : hn::Zero(Floats());
  std::array<F32, kPixels> sums;
#pragma GCC unroll 7
  for (int p = 0; p < kPixels; ++p) sums[p] = start;
  const float* weights = line.weights + channel;
  for (int64_t y = 0; y < line.lines; ++y, x += line.width * step) {
    std::array<F32, kTaps> factors;
#pragma GCC unroll 7
    for (int tap = 0; tap < kTaps; ++tap, weights += step) factors[tap] = part.Load(weights);
    const float* from = line.x + (x + channel + (kPadded ? low * step : 0));
#pragma GCC unroll 19
    for (int i = 0; i < kInputs; ++i) {
      if (kPadded && i < kTaps - 1 && i < low) continue;
      if (kPadded && i >= high) break;
      const F32 value = part.Load(from);
      from += step;
      asm("" : "+r"(from));  // Or the compiler keeps an address for each input, and spills them.
#pragma GCC unroll 7
      for (int p = 0; p < kPixels; ++p) {
        const int tap = i - p * kStride;
        if (tap >= 0 && tap < kTaps) sums[p] = hn::MulAdd(value, factors[tap], sums[p]);
      }
    }
  }
#pragma GCC unroll 7
  for (int p = 0; p < kPixels; ++p) {
    if (!kPadded || p < count) part.Store(sums[p], out + p * step + channel);
  }
}

template <int kTaps, int kStride>
HWY_FLATTEN void SlideAlong(const DepthwiseLine& given) {
  constexpr int kPixels = 7;
  const DepthwiseLine line = given;  // No store can change a copy, so it stays in registers.
  for (int64_t pixel = 0; pixel < line.pixels; pixel += kPixels) {
    const int64_t start = line.first + pixel * kStride;
    const int64_t count = line.pixels - pixel;
    const int64_t low = std::max<int64_t>(-start, 0);
    const int64_t high = line.width - start;
    const bool padded = low > 0 || high < (kPixels - 1) * kStride + kTaps || count < kPixels;
    const int64_t x = start * line.channels;
    float* out = line.out + pixel * line.channels;
    SweepInParts<float>(line.channels, [&](auto part, int64_t channel) HWY_ATTR {
      padded
          ? SlideBlock<kTaps, kStride, kPixels, true>(line, x, low, high, out, count, channel, part)
          : SlideBlock<kTaps, kStride, kPixels, false>(line, x, low, high, out, count, channel,
                                                       part);
    });
  }
}

HWY_FLATTEN void CopyRuns(float* to, int64_t to_stride, const float* from, int64_t from_stride,
                          int64_t count, int64_t length) {
  // Short runs are the usual ones, so the inner loop goes across them.
  SweepInParts<float>(length, [&](auto part, int64_t i) HWY_ATTR {
    if (from == nullptr) {
      for (int64_t run = 0; run < count; ++run)
        part.Store(hn::Zero(Floats()), to + run * to_stride + i);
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
  loops.pixels = {&FoldTaps<TapFold::kWeightedSum>,
                  &FoldTaps<TapFold::kMean>,
                  &FoldTaps<TapFold::kMax>,
                  {},
                  &CopyRuns,
                  &FromPatch,
                  &ToSquare};
  loops.pixels.depthwise[3] = {nullptr, &SlideAlong<3, 1>, &SlideAlong<3, 2>};
  loops.pixels.depthwise[5] = {nullptr, &SlideAlong<5, 1>, &SlideAlong<5, 2>};
  loops.pixels.depthwise[7] = {nullptr, &SlideAlong<7, 1>};
}

}  // namespace
}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opmux::cpu {
OPMUX_DISPATCH(AddPixelLoops)
}  // namespace opmux::cpu
#endif

// Pooling. A tile is a run of one plane's outputs. Small regular windows are gathered and folded by
// SIMD loops; for any other, and for indices, each output visits its own inputs.
#include <cmath>
#include <limits>

#include "kernels/core/element.h"
#include "kernels/cpu/ops/coverage.h"
#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/ops/unfold.h"
#include "kernels/cpu/pixels/channelwise.h"
#include "kernels/cpu/program/convert.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

enum class Pooled : uint8_t { kMax, kIndex, kMean };

template <class T, Pooled kPooled>
class Pooler {
 public:
  Pooler(const Loops& loops, const KernelCall& call, RunContext& context)
      : loops_(loops),
        y_(call.outputs[0]),
        dtype_(ComputeDtype(call.inputs[0].dtype())),
        window_(*Window::OfPooling(call.inputs[0].shape(), *call.attrs)),
        counts_padding_(kPooled == Pooled::kMean && call.attrs->Bool("count_include_pad")) {
    Scratch scratch(call.scratch);
    x_ = reinterpret_cast<const T*>(Widened(loops, call.inputs[0], scratch, context));
    if constexpr (std::is_integral_v<T>) lowest_ = RangeOf(call.inputs[0].dtype()).lowest;
  }

  void Run(RunContext& context) const {
    if constexpr (std::is_same_v<T, float> && kPooled != Pooled::kIndex) {
      if (y_.dtype() == Dtype::kF32 && PoolsPixels(window_)) {
        return PoolPixels(loops_, window_, x_, y_, kPooled == Pooled::kMean, counts_padding_,
                          context);
      }
    }
    const int64_t taps = std::min({window_.taps(), window_.inputs(), Tiling::kElements});
    const int64_t run = std::min({window_.outputs(), kLongestRun, 4 * Tiling::kElements / taps});
    const int64_t runs = CeilDiv(window_.outputs(), run);
    const bool regular = kPooled != Pooled::kIndex && !window_.adaptive &&
                         window_.taps() <= kMostGatheredTaps && run >= kGranule;
    Tiling(y_.elements() / window_.outputs() * runs, run * taps)
        .Run(context, [&](int64_t begin, int64_t end, Lane lane) {
          std::array<Result, kLongestRun> results;
          Pacer pacer(context);
          for (int64_t tile = begin; tile < end; ++tile) {
            const T* plane = x_ + tile / runs * window_.inputs();
            const int64_t first = tile % runs * run;
            const int64_t count = std::min(run, window_.outputs() - first);
            if (regular) {
              FoldTaps(plane, first, count, results.data(), lane.scratch);
            } else {
              for (int64_t i = 0; i < count; ++i) results[i] = Visit(plane, first + i, pacer);
            }
            const int64_t to = tile / runs * window_.outputs() + first;
            Convert(loops_, y_.dtype(), y_.data + to * SizeOf(y_.dtype()),
                    kPooled == Pooled::kIndex ? Dtype::kI64 : dtype_,
                    reinterpret_cast<const std::byte*>(results.data()), count);
          }
        });
  }

 private:
  using Result = std::conditional_t<kPooled == Pooled::kIndex, int64_t, T>;
  static constexpr int64_t kLongestRun = 512;
  static constexpr int64_t kMostGatheredTaps = 32;

  std::array<Coverage, 3> CoverageOf(int64_t output) const {
    const int64_t line = output / window_.dims[2].out;
    return {Coverage(window_, 0, line / window_.dims[1].out),
            Coverage(window_, 1, line % window_.dims[1].out),
            Coverage(window_, 2, output % window_.dims[2].out)};
  }

  double DivisorOf(const std::array<Coverage, 3>& coverage) const {
    int64_t divisor = 1;
    for (const Coverage& dim : coverage) divisor *= counts_padding_ ? dim.with_padding : dim.count;
    return static_cast<double>(divisor);
  }

  void FoldTaps(const T* plane, int64_t first, int64_t count, Result* results,
                Scratch scratch) const {
    const bool mean = kPooled == Pooled::kMean;
    T* rows = reinterpret_cast<T*>(scratch.Take(window_.taps() * count * int64_t{sizeof(T)}));
    Unfolder<T>(window_, first, count)
        .Gather(plane, 0, window_.taps(), mean ? 0 : lowest_, rows, count);
    loops_.folds[static_cast<size_t>(mean ? Fold::kSum : Fold::kMax)][dtype_].columns(
        results, rows, window_.taps(), count, /*resume=*/false);
    if constexpr (kPooled == Pooled::kMean) {
      // No window is smaller than the first or the last, along any dimension.
      const auto whole = static_cast<double>(window_.taps());
      const bool alike = DivisorOf(CoverageOf(0)) == whole &&
                         DivisorOf(CoverageOf(window_.outputs() - 1)) == whole;
      for (int64_t i = 0; i < count; ++i) {
        results[i] /= static_cast<T>(alike ? whole : DivisorOf(CoverageOf(first + i)));
      }
    }
  }

  // As in PyTorch, the index is that of the first largest element, or of the last NaN.
  Result Visit(const T* plane, int64_t output, Pacer& pacer) const {
    const std::array<Coverage, 3> coverage = CoverageOf(output);
    const auto& [z, y, x] = coverage;
    long double sum = 0;
    T best = lowest_;
    int64_t index = -1;
    for (int64_t line = 0; line < z.count * y.count; ++line) {
      pacer.Add(x.count);
      const int64_t layer = z.first + line / y.count * z.step;
      const int64_t row = layer * window_.dims[1].in + y.first + line % y.count * y.step;
      for (int64_t i = 0, at = row * window_.dims[2].in + x.first; i < x.count; ++i, at += x.step) {
        const T value = plane[at];
        if constexpr (kPooled == Pooled::kMean) {
          sum += value;
        } else if (index < 0 || value > best || std::isnan(value)) {
          best = value;
          index = at;
        }
      }
    }
    if constexpr (kPooled == Pooled::kMean) return static_cast<T>(sum / DivisorOf(coverage));
    if constexpr (kPooled == Pooled::kIndex) return index;
    return best;
  }

  const Loops& loops_;
  TensorRef y_;
  Dtype dtype_;
  Window window_;
  bool counts_padding_;
  const T* x_;
  T lowest_ = -std::numeric_limits<T>::infinity();
};

template <Pooled kPooled>
KernelFunctions Pooling() {
  return {[](const Loops& loops, const KernelCall& call, RunContext& context) {
            const auto pool = [&]<class T>(T) {
              Pooler<T, kPooled>(loops, call, context).Run(context);
            };
            if constexpr (kPooled == Pooled::kMean) {
              WithFloat(call.inputs[0].dtype(), pool);
            } else {
              WithNumber(call.inputs[0].dtype(), pool);
            }
            return absl::OkStatus();
          },
          [](const KernelCall& call, int /*threads*/) { return WidenedBytes(call.inputs); }};
}

}  // namespace

void AddPoolingKernels(KernelTable& table) {
  table["max_pool"] = Pooling<Pooled::kMax>();
  table["max_pool_indices"] = Pooling<Pooled::kIndex>();
  table["avg_pool"] = Pooling<Pooled::kMean>();
}

}  // namespace opmux::cpu

// convolution. With channels last it is one of the algorithms in pixels/, and otherwise the one
// here. A tile of that is some filters of one group on a run of one image's outputs, so an image's
// bits do not depend on the batch. It gathers its inputs a panel at a time, and multiplies by them.
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/ops/unfold.h"
#include "kernels/cpu/pixels/pixel_convolution.h"
#include "kernels/cpu/program/convert.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

template <class T>
class Convolver {
 public:
  Convolver(const Loops& loops, const KernelCall& call, RunContext& context)
      : loops_(loops),
        y_(call.outputs[0]),
        window_(
            *Window::OfConvolution(call.inputs[0].shape(), call.inputs[1].shape(), *call.attrs)),
        groups_(call.attrs->Int("groups")),
        channels_(call.inputs[1].shape()[1]),
        filters_(call.inputs[1].shape()[0] / groups_),
        terms_(channels_ * window_.taps()),
        depthwise_(channels_ == 1 && filters_ < 4 && terms_ <= kMostDepthwiseTerms),
        run_(EvenShare(window_.outputs(), depthwise_ ? kDepthwiseRun : kLongestRun, kGranule)),
        block_(EvenShare(filters_, kMostFilters, 6)) {
    Scratch scratch(call.scratch);
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      inputs_[i] = reinterpret_cast<const T*>(Widened(loops, call.inputs[i], scratch, context));
    }
  }

  void Run(RunContext& context) const {
    const int64_t runs = CeilDiv(window_.outputs(), run_);
    const int64_t blocks = CeilDiv(filters_, block_);
    const int64_t work = std::min(terms_ + 4, Tiling::kElements) * run_ * (block_ + 8) / 16;
    Tiling(y_.shape()[0] * groups_ * runs * blocks, work)
        .Run(context, [&](int64_t begin, int64_t end, Lane lane) {
          for (int64_t tile = begin; tile < end; ++tile) {
            RunTile(tile / blocks / runs, tile / blocks % runs * run_, tile % blocks * block_,
                    lane.scratch);
          }
        });
  }

 private:
  static constexpr Dtype kDtype = sizeof(T) == 4 ? Dtype::kF32 : Dtype::kF64;
  static constexpr int64_t kLongestRun = 192;
  static constexpr int64_t kMostFilters = 132;
  static constexpr int64_t kPanelTerms = 256;
  static constexpr int64_t kDepthwiseRun = 512;
  static constexpr int64_t kMostDepthwiseTerms = 128;

  // Cuts `count` into the fewest parts of at most `most`, which is a multiple of `unit`.
  static int64_t EvenShare(int64_t count, int64_t most, int64_t unit) {
    return std::min(count, RoundUp(CeilDiv(count, CeilDiv(count, most)), unit));
  }

  // `slab` counts the groups of all images.
  void RunTile(int64_t slab, int64_t first_output, int64_t first_filter, Scratch scratch) const {
    const int64_t count = std::min(run_, window_.outputs() - first_output);
    const int64_t filters = std::min(block_, filters_ - first_filter);
    const int64_t filter = slab % groups_ * filters_ + first_filter;
    const T* planes = inputs_[0] + slab * channels_ * window_.inputs();
    const T* weights = inputs_[1] + filter * terms_;
    const int64_t pitch = RoundUp(count, kGranule);
    const auto take = [&](int64_t rows) {
      return reinterpret_cast<T*>(scratch.Take(rows * pitch * int64_t{sizeof(T)}));
    };
    T* sums = take(filters);
    T* panel = take(std::min(terms_, kPanelTerms) + 1);
    const auto bias = [&](int64_t i) { return inputs_[2] != nullptr ? inputs_[2][filter + i] : 0; };
    const Unfolder<T> unfolder(window_, first_output, count);
    if (depthwise_) {
      // The bias is one more tap, whose inputs are all 1.
      unfolder.Gather(planes, 0, terms_, 0, panel, pitch);
      std::fill_n(panel + terms_ * pitch, count, 1);
      std::array<T, kMostDepthwiseTerms + 1> factors;
      for (int64_t i = 0; i < filters; ++i) {
        *std::copy_n(weights + i * terms_, terms_, factors.begin()) = bias(i);
        loops_.filters[kDtype].blend_rows(sums + i * pitch, panel, pitch, factors.data(),
                                          terms_ + 1, count);
      }
    } else {
      for (int64_t i = 0; i < filters; ++i) std::fill_n(sums + i * pitch, count, bias(i));
      const bool pointwise = window_.IsPointwise();
      for (int64_t term = 0; term < terms_; term += kPanelTerms) {
        const int64_t depth = std::min(kPanelTerms, terms_ - term);
        if (!pointwise) unfolder.Gather(planes, term, depth, 0, panel, pitch);
        const T* rows = pointwise ? planes + term * window_.inputs() + first_output : panel;
        Gemm(loops_,
             {.dtype = kDtype,
              .m = filters,
              .n = count,
              .k = depth,
              .a = Matrix::Of(weights + term, terms_),
              .b = Matrix::Of(rows, pointwise ? window_.inputs() : pitch),
              .c = reinterpret_cast<std::byte*>(sums),
              .c_stride = pitch,
              .accumulate = true},
             scratch);
      }
    }
    for (int64_t i = 0; i < filters; ++i) {
      const int64_t to = (slab * filters_ + first_filter + i) * window_.outputs() + first_output;
      Convert(loops_, y_.dtype(), y_.data + to * SizeOf(y_.dtype()), kDtype,
              reinterpret_cast<const std::byte*>(sums + i * pitch), count);
    }
  }

  const Loops& loops_;
  TensorRef y_;
  Window window_;
  int64_t groups_;
  int64_t channels_;  // Of one group, as are the filters.
  int64_t filters_;
  int64_t terms_;
  bool depthwise_;
  int64_t run_;    // Outputs in a tile.
  int64_t block_;  // Filters in a tile.
  std::array<const T*, 3> inputs_ = {};
};

absl::Status Convolve(const Loops& loops, const KernelCall& call, RunContext& context) {
  WithFloat(call.outputs[0].dtype(),
            [&]<class T>(T) { Convolver<T>(loops, call, context).Run(context); });
  return absl::OkStatus();
}

const KernelFunctions& AlgorithmFor(const KernelCall& call) {
  static constexpr KernelFunctions kPlanar = {
      Convolve,
      [](const KernelCall& planar, int /*threads*/) { return WidenedBytes(planar.inputs); }};
  if (!call.attrs->Bool("channels_last")) return kPlanar;
  const Shape& weight = call.inputs[1].shape();
  if (call.attrs->Bool("winograd") && weight[1] > 0) return kWinogradConvolution;
  const bool depthwise = weight[1] == 1 && weight[0] == call.attrs->Int("groups") &&
                         weight.size() <= 4 && !call.attrs->Has("input_dilation");
  return depthwise ? kDepthwiseConvolution : kDirectConvolution;
}

}  // namespace

void AddConvolutionKernel(KernelTable& table) {
  table["convolution"] = {[](const Loops& loops, const KernelCall& call, RunContext& context) {
                            return AlgorithmFor(call).run(loops, call, context);
                          },
                          [](const KernelCall& call, int threads) {
                            const auto scratch_bytes = AlgorithmFor(call).scratch_bytes;
                            return scratch_bytes != nullptr ? scratch_bytes(call, threads) : 0;
                          },
                          [](const Loops& loops, const KernelCall& call) {
                            const auto packing = AlgorithmFor(call).packing;
                            return packing != nullptr ? packing(loops, call) : std::nullopt;
                          }};
}

}  // namespace opmux::cpu

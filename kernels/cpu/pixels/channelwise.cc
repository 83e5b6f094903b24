#include "kernels/cpu/pixels/channelwise.h"

#include "absl/strings/str_cat.h"
#include "kernels/cpu/ops/coverage.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

// Slides a window over images of [lines, columns, channels]. Taps in the padding are left out.
struct Channelwise {
  void Run(RunContext& context) const {
    constexpr int64_t kLongestPiece = 126;
    const Window::Dim& down = window.dims[first_dim];
    const Window::Dim& across = window.dims[first_dim + 1];
    const int64_t piece = std::min(across.out, kLongestPiece);
    const int64_t pieces = CeilDiv(across.out, piece);
    const auto first_pixel = [&](int64_t item) {
      return item / pieces * across.out + item % pieces * piece;
    };
    const int64_t work = piece * std::min(channels, Tiling::kElements) *
                         std::min(window.taps() + 8, Tiling::kElements) / 16;
    Tiling(images * down.out * pieces, work)
        .Run(context, [&](int64_t begin, int64_t end, Lane lane) {
          for (int64_t item = begin; item < end; ++item) {
            const int64_t column = item % pieces * piece;
            RunLine(item / pieces, column, std::min(column + piece, across.out));
          }
          if (epilogue == nullptr) return;
          epilogue->Apply(first_pixel(begin) * channels, first_pixel(end) - first_pixel(begin),
                          channels, channels, lane.scratch);
        });
  }

  // `line` counts the lines of all images.
  void RunLine(int64_t line, int64_t column, int64_t end) const {
    const Window::Dim& down = window.dims[first_dim];
    const Window::Dim& across = window.dims[first_dim + 1];
    const Coverage lines(window, first_dim, line % down.out);
    if (dense_loop != nullptr && lines.count > 0) {
      return dense_loop({.out = y + (line * across.out + column) * channels,
                         .x = x + (line / down.out * down.in + lines.first) * across.in * channels,
                         .pixels = end - column,
                         .channels = channels,
                         .first = column * across.stride - across.before,
                         .width = across.in,
                         .lines = lines.count,
                         .weights = weights + lines.first_tap * across.taps * channels,
                         .bias = bias});
    }
    // A step that is never taken may be too large to multiply.
    const auto stride_of = [](int64_t count, int64_t step, int64_t size) {
      return count > 1 ? step * size : 0;
    };
    const int64_t last_whole = across.in + across.before - 1 - (across.taps - 1) * across.dilation;
    const int64_t end_of_whole = std::min(end, last_whole / across.stride + 1);
    PixelRun run = {.channels = channels,
                    .lines = lines.count,
                    .line_stride = stride_of(lines.count, lines.step, across.in * channels),
                    .weight_line_stride = across.taps * channels,
                    .bias = bias};
    for (; column < end; column += run.pixels) {
      const Coverage taps(window, first_dim + 1, column);
      const bool reads = lines.count > 0 && taps.count > 0;
      run.out = y + (line * across.out + column) * channels;
      run.x = x + (reads ? ((line / down.out * down.in + lines.first) * across.in + taps.first) *
                               channels
                         : 0);
      run.pixels = !window.adaptive && taps.count == across.taps ? end_of_whole - column : 1;
      run.pixel_stride = stride_of(run.pixels, across.stride, channels);
      run.taps = taps.count;
      run.tap_stride = stride_of(taps.count, taps.step, channels);
      if (weights != nullptr && reads) {
        run.weights = weights + (lines.first_tap * across.taps + taps.first_tap) * channels;
      }
      run.divisor = static_cast<float>(counts_padding ? lines.with_padding * taps.with_padding
                                                      : lines.count * taps.count);
      loop(run);
    }
  }

  void (*loop)(const PixelRun& run);
  void (*dense_loop)(const DepthwiseLine& line) = nullptr;  // Faster, if there is one.
  const Window& window;
  int first_dim;  // The window's dimension for the lines.
  int64_t images;
  int64_t channels;
  const float* x;
  float* y;
  const float* weights = nullptr;  // As [taps, channels].
  const float* bias = nullptr;
  const Epilogue* epilogue = nullptr;
  bool counts_padding = false;
};

void PutChannelsLast(const Loops& loops, const void* weights, int64_t channels, int64_t taps,
                     std::byte* to) {
  loops.transpose[2](to, channels, weights, taps, channels, taps);
}

absl::Status RunDepthwise(const Loops& loops, const KernelCall& call, RunContext& context) {
  const PixelConvolution convolution(call);
  if (call.packed == nullptr) {
    PutChannelsLast(loops, convolution.weights, convolution.groups, convolution.terms(),
                    call.scratch);
  }
  const auto& [deep, down, across] = convolution.window.dims;
  const bool usual = down.dilation == 1 && across.dilation == 1 && across.taps <= 7 &&
                     across.stride <= 2 && across.before >= 0 && across.before < across.taps;
  Channelwise{.loop = loops.pixels.weighted_sum,
              .dense_loop = usual ? loops.pixels.depthwise[across.taps][across.stride] : nullptr,
              .window = convolution.window,
              .first_dim = 1,
              .images = convolution.images,
              .channels = convolution.groups,
              .x = convolution.x,
              .y = convolution.y,
              .weights = reinterpret_cast<const float*>(call.packed != nullptr ? call.packed
                                                                               : call.scratch),
              .bias = convolution.bias,
              .epilogue = call.epilogue}
      .Run(context);
  return absl::OkStatus();
}

std::optional<Packing> PackDepthwise(const Loops& loops, const KernelCall& call) {
  const TensorRef& weight = call.inputs[1];
  if (weight.data == nullptr) return std::nullopt;
  const int64_t channels = weight.shape()[0];
  const int64_t taps = weight.elements() / channels;
  return Packing{1, absl::StrCat("depthwise ", channels), weight.type->bytes(),
                 [=, &loops](const std::byte* weights, std::byte* packed) {
                   PutChannelsLast(loops, weights, channels, taps, packed);
                 }};
}

}  // namespace

const KernelFunctions kDepthwiseConvolution = {
    RunDepthwise,
    [](const KernelCall& call, int /*threads*/) { return call.inputs[1].type->bytes(); },
    PackDepthwise};

bool PoolsPixels(const Window& window) {
  constexpr int64_t kMostTaps = 256;  // It is taken in f32, term after term.
  const Window::Dim& last = window.dims[2];
  const bool kept = window.adaptive || (last.taps == 1 && last.stride == 1 && last.before == 0);
  return kept && last.out == last.in && window.dims[0].taps * window.dims[1].taps <= kMostTaps;
}

void PoolPixels(const Loops& loops, const Window& window, const float* x, const TensorRef& y,
                bool mean, bool counts_padding, RunContext& context) {
  Channelwise{.loop = mean ? loops.pixels.mean : loops.pixels.max,
              .window = window,
              .first_dim = 0,
              .images = y.elements() / window.outputs(),
              .channels = window.dims[2].in,
              .x = x,
              .y = reinterpret_cast<float*>(y.data),
              .counts_padding = counts_padding}
      .Run(context);
}

}  // namespace opmux::cpu

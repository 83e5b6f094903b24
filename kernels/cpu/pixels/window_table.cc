#include "kernels/cpu/pixels/window_table.h"

#include <numeric>

namespace opmux::cpu {
namespace {

// All images as one array of pixels, with as much padding as the windows reach, if they reach any.
struct PaddedImages {
  explicit PaddedImages(const Window& window) : dims(window.dims) {
    for (size_t i = 0; i < dims.size(); ++i) {
      const Window::Dim& dim = dims[i];
      sizes[i] = (dim.out - 1) * dim.stride + (dim.taps - 1) * dim.dilation + 1;
      copied |= dim.before != 0 || sizes[i] > dim.in;
    }
    if (!copied) sizes = {dims[0].in, dims[1].in, dims[2].in};
  }

  int64_t PlaceOf(int64_t image, int64_t z, int64_t y, int64_t x) const {
    return ((image * sizes[0] + z) * sizes[1] + y) * sizes[2] + x;
  }

  // Where the window of that pixel of the result begins.
  int64_t WindowOf(int64_t pixel) const {
    const auto& [deep, down, across] = dims;
    const int64_t layer = pixel / across.out / down.out;
    return PlaceOf(layer / deep.out, layer % deep.out * deep.stride,
                   pixel / across.out % down.out * down.stride, pixel % across.out * across.stride);
  }

  // From there to a tap.
  int64_t OffsetOf(int64_t tap) const {
    const auto& [deep, down, across] = dims;
    const int64_t line = tap / across.taps;
    return PlaceOf(0, line / down.taps * deep.dilation, line % down.taps * down.dilation,
                   tap % across.taps * across.dilation);
  }

  // The pixels from `begin` to `end`, which have `width` elements each.
  void Copy(const Loops& loops, const float* images, int64_t width, int64_t begin, int64_t end,
            float* to) const {
    const auto& [deep, down, across] = dims;
    const auto append = [&](const float* from, int64_t pixels) {
      if (pixels > 0) loops.pixels.copy_runs(to, 0, from, 0, 1, pixels * width);
      to += pixels * width;
    };
    for (int64_t line = begin / sizes[2]; line * sizes[2] < end; ++line) {
      const int64_t left = std::max<int64_t>(begin - line * sizes[2], 0);
      const int64_t right = std::min(end - line * sizes[2], sizes[2]);
      const int64_t layer = line / sizes[1];
      const int64_t z = layer % sizes[0] - deep.before;
      const int64_t y = line % sizes[1] - down.before;
      const bool inside = z >= 0 && z < deep.in && y >= 0 && y < down.in;
      const int64_t low = inside ? std::clamp(across.before, left, right) : right;
      const int64_t high = std::clamp(across.before + across.in, low, right);
      append(nullptr, low - left);
      if (low < high) {
        const int64_t from =
            ((layer / sizes[0] * deep.in + z) * down.in + y) * across.in + low - across.before;
        append(images + from * width, high - low);
      }
      append(nullptr, right - high);
    }
  }

  const std::array<Window::Dim, 3>& dims;
  std::array<int64_t, 3> sizes;
  bool copied = false;
};

}  // namespace

std::optional<WindowTable> WindowTable::Make(const Loops& loops,
                                             const PixelConvolution& convolution, int64_t first,
                                             int64_t count, Scratch& scratch) {
  constexpr int64_t kMostEntries = 8192;  // Of either table.
  constexpr int64_t kLargestCopy = 96 << 10;
  const Window& window = convolution.window;
  const PaddedImages padded(window);
  const int64_t channels = convolution.channels;
  const int64_t width = convolution.groups * channels;
  const double image = std::accumulate(padded.sizes.begin(), padded.sizes.end(),
                                       static_cast<double>(width), std::multiplies());
  const auto spread = [](const Window::Dim& dim) { return dim.spread > 1; };
  if (image >= 0x1p31 || std::max(count, convolution.terms()) > kMostEntries || channels == 0 ||
      std::ranges::any_of(window.dims, spread)) {
    return std::nullopt;
  }
  const int64_t begin = padded.WindowOf(first);
  const int64_t end = padded.WindowOf(first + count - 1) + padded.OffsetOf(window.taps() - 1) + 1;
  const float* start = convolution.x;
  if (padded.copied) {
    // Few windows on long lines are less to copy by themselves.
    if (end - begin > std::min(kLargestCopy / width, 2 * count * window.taps()))
      return std::nullopt;
    auto* copy =
        reinterpret_cast<float*>(scratch.Take((end - begin) * width * int64_t{sizeof(float)}));
    padded.Copy(loops, convolution.x, width, begin, end, copy);
    start = copy;
  } else {
    start += begin * width;
  }

  WindowTable table;
  table.channels_ = channels;
  table.rows_ = absl::MakeSpan(
      reinterpret_cast<const float**>(scratch.Take(count * int64_t{sizeof start})), count);
  const Window::Dim& across = window.dims[2];
  for (int64_t row = 0; row < count;) {
    const int64_t place = padded.WindowOf(first + row) - begin;
    const int64_t in_line = std::min(across.out - (first + row) % across.out, count - row);
    for (int64_t i = 0; i < in_line; ++i)
      table.rows_[row++] = start + (place + i * across.stride) * width;
  }
  auto* offsets =
      reinterpret_cast<int32_t*>(scratch.Take(convolution.terms() * int64_t{sizeof(int32_t)}));
  table.offsets_ = offsets;
  for (int64_t line = 0; line < window.taps(); line += across.taps) {
    const int64_t place = padded.OffsetOf(line);
    for (int64_t tap = 0; tap < across.taps; ++tap, offsets += channels) {
      std::iota(offsets, offsets + channels,
                static_cast<int32_t>((place + tap * across.dilation) * width));
    }
  }
  return table;
}

Matrix WindowTable::OfGroup(int64_t group) {
  if (const int64_t shift = (group - std::exchange(group_, group)) * channels_; shift != 0) {
    for (const float*& row : rows_) row += shift;
  }
  return {.rows = rows_.data(), .offsets = offsets_};
}

}  // namespace opmux::cpu

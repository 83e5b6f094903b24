// The windows of a convolution as the left operand of a product: a row for each pixel of the
// result, with its taps one after another.
#pragma once

#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/pixels/pixel_convolution.h"

namespace opmux::cpu {

// It takes any window, and copies each as its turn comes. A window is copied in runs: a line of
// taps if those lie side by side in the image, or else a tap.
class WindowRows final : public MatrixSource {
 public:
  WindowRows(const Loops& loops, const PixelConvolution& convolution, int64_t group)
      : copy_(loops.pixels.copy_runs),
        dims_(convolution.window.dims),
        x_(convolution.x + group * convolution.channels),
        channels_(convolution.channels),
        pixel_(convolution.groups * channels_),
        run_taps_(pixel_ == channels_ && dims_[2].dilation == 1 && dims_[2].spread == 1
                      ? dims_[2].taps
                      : 1) {}

  void Gather(int64_t row, int64_t rows, int64_t column, int64_t columns, float* to,
              int64_t stride) const override {
    const auto& [deep, down, across] = dims_;
    const int64_t run = run_taps_ * channels_;
    for (int64_t term = column, length = 0; term < column + columns; term += length) {
      const int64_t skip = term % run;
      length = std::min(run - skip, column + columns - term);
      const int64_t tap = term / run * run_taps_;
      const int64_t tap_line = tap / across.taps;
      Piece piece = PieceOf(tap % across.taps, skip, length, stride);
      int64_t x = row % across.out;
      int64_t y = row / across.out % down.out;
      int64_t layer = row / across.out / down.out;  // Counted through all images.
      for (int64_t done = 0; done < rows; ++layer, y = 0) {
        const int64_t from_z = deep.InputOf(layer % deep.out, tap_line / down.taps);
        const int64_t first_line = (layer / deep.out * deep.in + from_z) * down.in;
        for (const int64_t tap_y = tap_line % down.taps; y < down.out && done < rows; ++y, x = 0) {
          const int64_t count = std::min(across.out - x, rows - done);
          const int64_t from_y = down.InputOf(y, tap_y);
          piece.to = to + done * stride + (term - column);
          if (from_z < 0 || from_y < 0) {
            copy_(piece.to, stride, nullptr, 0, count, length);
          } else {
            GatherLine(x_ + (first_line + from_y) * across.in * pixel_, x, x + count, piece);
          }
          done += count;
        }
      }
    }
  }

 private:
  // `length` elements of the run that begins at `tap`, from `skip` on.
  struct Piece {
    int64_t tap;
    int64_t skip;
    int64_t length;
    int64_t stride;
    int64_t shift;  // The run's first input for the output 0.
    int64_t low;    // The outputs from `low` to before `high` have no padding in the run.
    int64_t high;
    float* to;
  };

  Piece PieceOf(int64_t tap, int64_t skip, int64_t length, int64_t stride) const {
    const Window::Dim& across = dims_[2];
    const int64_t shift = tap * across.dilation - across.before;
    const auto outputs_below = [&](int64_t position) {
      return across.spread > 1 || position <= 0 ? 0 : CeilDiv(position, across.stride);
    };
    return {tap,
            skip,
            length,
            stride,
            shift,
            outputs_below(-shift),
            outputs_below(across.in - run_taps_ + 1 - shift)};
  }

  void GatherLine(const float* line, int64_t begin, int64_t end, const Piece& piece) const {
    const Window::Dim& across = dims_[2];
    const int64_t low = std::clamp(piece.low, begin, end);
    const int64_t high = std::clamp(piece.high, low, end);
    const auto place = [&](int64_t x) { return piece.to + (x - begin) * piece.stride; };
    for (int64_t x = begin; x < low; ++x) GatherAtEdge(line, x, piece, place(x));
    if (low < high) {
      copy_(place(low), piece.stride,
            line + (low * across.stride + piece.shift) * pixel_ + piece.skip,
            high - low > 1 ? across.stride * pixel_ : 0, high - low, piece.length);
    }
    for (int64_t x = high; x < end; ++x) GatherAtEdge(line, x, piece, place(x));
  }

  void GatherAtEdge(const float* line, int64_t x, const Piece& piece, float* to) const {
    const Window::Dim& across = dims_[2];
    const int64_t start =
        run_taps_ > 1 ? x * across.stride + piece.shift : across.InputOf(x, piece.tap);
    const auto elements_below = [&](int64_t position) {
      const int64_t taps = std::clamp<int64_t>(position - start, 0, run_taps_);
      return std::clamp<int64_t>(taps * channels_ - piece.skip, 0, piece.length);
    };
    const int64_t first = elements_below(0);
    const int64_t count = elements_below(across.in) - first;
    if (count < piece.length) copy_(to, 0, nullptr, 0, 1, piece.length);
    if (count > 0) copy_(to + first, 0, line + (start * pixel_ + piece.skip + first), 0, 1, count);
  }

  decltype(PixelLoops::copy_runs) copy_;
  const std::array<Window::Dim, 3>& dims_;
  const float* x_;
  int64_t channels_;
  int64_t pixel_;  // The channels of all groups.
  int64_t run_taps_;
};

}  // namespace opmux::cpu

#include "kernels/cpu/pixels/direct.h"

#include "absl/strings/str_cat.h"
#include "kernels/cpu/gemm/gemm.h"

namespace opmux::cpu {
namespace {

// A window is copied in runs: a line of taps if those lie side by side in the image, or else a tap.
class WindowRows final : public MatrixSource {
 public:
  WindowRows(const Loops& loops, const PixelConvolution& convolution, int64_t group)
      : copy_(loops.pixels.copy_runs),
        dims_(convolution.window.dims),
        x_(convolution.x + group * convolution.channels),
        channels_(convolution.channels),
        pixel_(convolution.groups * channels_),
        run_taps_(pixel_ == channels_ && dims_[2].dilation == 1 && dims_[2].spread == 1 ? dims_[2].taps : 1) {}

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
    return {tap, skip, length, stride, shift, outputs_below(-shift), outputs_below(across.in - run_taps_ + 1 - shift)};
  }

  void GatherLine(const float* line, int64_t begin, int64_t end, const Piece& piece) const {
    const Window::Dim& across = dims_[2];
    const int64_t low = std::clamp(piece.low, begin, end);
    const int64_t high = std::clamp(piece.high, low, end);
    const auto place = [&](int64_t x) { return piece.to + (x - begin) * piece.stride; };
    for (int64_t x = begin; x < low; ++x) GatherAtEdge(line, x, piece, place(x));
    if (low < high) {
      copy_(place(low), piece.stride, line + (low * across.stride + piece.shift) * pixel_ + piece.skip,
            high - low > 1 ? across.stride * pixel_ : 0, high - low, piece.length);
    }
    for (int64_t x = high; x < end; ++x) GatherAtEdge(line, x, piece, place(x));
  }

  void GatherAtEdge(const float* line, int64_t x, const Piece& piece, float* to) const {
    const Window::Dim& across = dims_[2];
    const int64_t start = run_taps_ > 1 ? x * across.stride + piece.shift : across.InputOf(x, piece.tap);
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

// One group's weights, which lie as [filters, channels, taps].
class FilterColumns final : public MatrixSource {
 public:
  FilterColumns(const float* weights, int64_t channels, int64_t taps)
      : weights_(weights), channels_(channels), taps_(taps) {}

  Matrix matrix() const {
    return taps_ == 1 ? Matrix::Of(weights_, channels_, /*transposed=*/true) : Matrix::Of(*this);
  }

  void Gather(int64_t row, int64_t rows, int64_t column, int64_t columns, float* to,
              int64_t stride) const override {
    const int64_t terms = channels_ * taps_;
    for (int64_t term = row; term < row + rows; ++term, to += stride) {
      const float* from = weights_ + column * terms + term % channels_ * taps_ + term / channels_;
      for (int64_t i = 0; i < columns; ++i) to[i] = from[i * terms];
    }
  }

 private:
  const float* weights_;
  int64_t channels_;
  int64_t taps_;
};

// A tile goes through all groups, so that its results are whole pixels where they can be.
absl::Status RunDirect(const Loops& loops, const KernelCall& call, RunContext& context) {
  const PixelConvolution convolution(call);
  const int64_t filters = convolution.filters;
  const int64_t stride = convolution.groups * filters;
  const ProductTiles tiles(1, convolution.images * convolution.window.outputs(), filters,
                           convolution.groups * convolution.terms(), call.packed != nullptr);
  tiles.Run(context, [&](ProductTiles::Tile tile, Lane lane) {
    const bool whole = tile.columns == filters;
    for (; tile.matrix < convolution.groups; ++tile.matrix) {
      const int64_t first = tile.row * stride + tile.matrix * filters + tile.column;
      ConvolveDirectly(loops, convolution, call.packed, tile, convolution.y + first, stride, lane.scratch);
      if (call.epilogue != nullptr && !whole) {
        call.epilogue->Apply(first, tile.rows, tile.columns, stride, lane.scratch);
      }
    }
    if (call.epilogue != nullptr && whole) {
      call.epilogue->Apply(tile.row * stride, tile.rows, stride, stride, lane.scratch);
    }
  });
  return absl::OkStatus();
}

std::optional<Packing> PackFilters(const Loops& loops, const KernelCall& call) {
  const PixelConvolution convolution(call);
  const int64_t groups = convolution.groups;
  const int64_t channels = convolution.channels;
  const int64_t filters = convolution.filters;
  const int64_t terms = convolution.terms();
  const bool mostly_padding = filters < 8 && groups * terms > 4096;
  if (convolution.weights == nullptr || terms == 0 || mostly_padding) return std::nullopt;
  const int64_t bytes = PackedBytes(Dtype::kF32, terms, filters);
  return Packing{1, absl::StrCat("filters ", groups, " ", channels, " ", filters), groups * bytes,
                 [=, &loops](const std::byte* weights, std::byte* packed) {
                   for (int64_t group = 0; group < groups; ++group) {
                     const FilterColumns columns(
                         reinterpret_cast<const float*>(weights) + group * filters * terms, channels, terms / channels);
                     Pack(loops, Dtype::kF32, columns.matrix(), terms, filters, packed + group * bytes);
                   }
                 }};
}

}  // namespace

void ConvolveDirectly(const Loops& loops, const PixelConvolution& convolution,
                      const std::byte* packed, const ProductTiles::Tile& tile, float* c,
                      int64_t c_stride, Scratch scratch) {
  const int64_t group = tile.matrix;
  const int64_t channels = convolution.channels;
  const int64_t filters = convolution.filters;
  const int64_t terms = convolution.terms();
  const WindowRows windows(loops, convolution, group);
  const Matrix a = convolution.window.IsPointwise()
                       ? Matrix::Of(convolution.x + group * channels, convolution.groups * channels)
                       : Matrix::Of(windows);
  const FilterColumns b(convolution.weights + group * filters * terms, channels, convolution.window.taps());
  const float* bias = convolution.bias != nullptr ? convolution.bias + group * filters + tile.column : nullptr;
  if (packed != nullptr) packed += group * PackedBytes(Dtype::kF32, terms, filters);
  Gemm(loops,
       {.dtype = Dtype::kF32,
        .m = tile.rows,
        .n = tile.columns,
        .k = terms,
        .a = a.At(tile.row, 0, sizeof(float)),
        .b = b.matrix().At(0, tile.column, sizeof(float)),
        .bias = reinterpret_cast<const std::byte*>(bias),
        .c = reinterpret_cast<std::byte*>(c),
        .c_stride = c_stride,
        .packed_b = {packed, filters, tile.column}},
       scratch);
}

const KernelFunctions kDirectConvolution = {RunDirect, nullptr, PackFilters};

}  // namespace opmux::cpu

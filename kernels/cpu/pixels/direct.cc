#include "kernels/cpu/pixels/direct.h"

#include "absl/strings/str_cat.h"
#include "kernels/cpu/pixels/window_rows.h"
#include "kernels/cpu/pixels/window_table.h"

namespace opmux::cpu {
namespace {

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
  tiles.Run(context, [&](const ProductTiles::Tile& tile, Lane lane) {
    const int64_t first = tile.row * stride + tile.column;
    ConvolveDirectly(loops, convolution, call.packed, tile, convolution.y + first, stride,
                     lane.scratch);
    if (call.epilogue == nullptr) return;
    const int64_t run = tile.columns == filters ? stride : tile.columns;
    for (int64_t at = 0; at < stride; at += std::max(run, filters)) {
      call.epilogue->Apply(first + at, tile.rows, run, stride, lane.scratch);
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
                         reinterpret_cast<const float*>(weights) + group * filters * terms,
                         channels, terms / channels);
                     Pack(loops, Dtype::kF32, columns.matrix(), terms, filters,
                          packed + group * bytes);
                   }
                 }};
}

}  // namespace

void ConvolveDirectly(const Loops& loops, const PixelConvolution& convolution,
                      const std::byte* packed, const ProductTiles::Tile& tile, float* c,
                      int64_t c_stride, Scratch scratch) {
  const int64_t channels = convolution.channels;
  const int64_t filters = convolution.filters;
  const int64_t terms = convolution.terms();
  const bool pointwise = convolution.window.IsPointwise();
  std::optional<WindowTable> table;
  // Without packed weights, their strips need the scratch.
  if (!pointwise && packed != nullptr)
    table = WindowTable::Make(loops, convolution, tile.row, tile.rows, scratch);
  for (int64_t group = 0; group < convolution.groups; ++group) {
    const WindowRows windows(loops, convolution, group);
    const Matrix all =
        pointwise ? Matrix::Of(convolution.x + group * channels, convolution.groups * channels)
                  : Matrix::Of(windows);
    const FilterColumns b(convolution.weights + group * filters * terms, channels,
                          convolution.window.taps());
    const float* bias =
        convolution.bias != nullptr ? convolution.bias + group * filters + tile.column : nullptr;
    const std::byte* strips =
        packed != nullptr ? packed + group * PackedBytes(Dtype::kF32, terms, filters) : nullptr;
    Gemm(loops,
         {.dtype = Dtype::kF32,
          .m = tile.rows,
          .n = tile.columns,
          .k = terms,
          .a = table ? table->OfGroup(group) : all.At(tile.row, 0, sizeof(float)),
          .b = b.matrix().At(0, tile.column, sizeof(float)),
          .bias = reinterpret_cast<const std::byte*>(bias),
          .c = reinterpret_cast<std::byte*>(c + group * filters),
          .c_stride = c_stride,
          .packed_b = {strips, filters, tile.column}},
         scratch);
  }
}

const KernelFunctions kDirectConvolution = {RunDirect, nullptr, PackFilters};

}  // namespace opmux::cpu

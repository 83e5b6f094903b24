// Winograd's F(2x2, 3x3): a square of 2x2 results takes 16 multiplications for each channel and
// filter, instead of 36. Those make 16 matrix products, with a row for each square.
//
// A result still depends on its own window alone, and the largest error is about that of the direct
// sum. Larger squares would save more, but have neither property.
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/lane_memo.h"
#include "kernels/cpu/pixels/direct.h"

namespace opmux::cpu {
namespace {

constexpr int64_t kPoints = 16;
constexpr int64_t kFilterBlock = 64;

// The transformed weights as one matrix. Its columns are [blocks, points, the block's filters], in
// the order in which they are used.
class WinogradFilters final : public MatrixSource {
 public:
  WinogradFilters(const float* weights, int64_t channels, int64_t filters)
      : weights_(weights), channels_(channels), filters_(filters) {}

  int64_t columns() const { return kPoints * RoundUp(filters_, kStripWidth<float>); }
  int64_t ColumnOf(int64_t first_filter, int64_t point) const {
    return kPoints * first_filter + point * WidthOf(first_filter);
  }

  void Gather(int64_t row, int64_t rows, int64_t column, int64_t columns, float* to,
              int64_t stride) const override {
    constexpr std::array<std::array<double, 3>, 4> kTransform = {
        {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};
    for (int64_t i = 0; i < columns; ++i) {
      const int64_t first = (column + i) / (kPoints * kFilterBlock) * kFilterBlock;
      const int64_t within = column + i - kPoints * first;
      const int64_t point = within / WidthOf(first);
      const int64_t filter = first + within % WidthOf(first);
      const auto& [top, middle, bottom] = kTransform[point / 4];
      const std::array<double, 3>& across = kTransform[point % 4];
      for (int64_t channel = 0; channel < rows; ++channel) {
        const float* w =
            weights_ + (std::min(filter, filters_ - 1) * channels_ + row + channel) * 9;
        const auto line = [&](int at) {
          return across[0] * w[at] + across[1] * w[at + 1] + across[2] * w[at + 2];
        };
        to[channel * stride + i] =
            static_cast<float>(top * line(0) + middle * line(3) + bottom * line(6));
      }
    }
  }

 private:
  int64_t WidthOf(int64_t first_filter) const {
    return std::min(kFilterBlock, RoundUp(filters_ - first_filter, kStripWidth<float>));
  }

  const float* weights_;
  int64_t channels_;
  int64_t filters_;
};

// A tile is a batch of squares for a block of filters.
class Winograd : PixelConvolution {
 public:
  explicit Winograd(const KernelCall& call)
      : PixelConvolution(call),
        call_(call),
        down_(window.dims[1]),
        across_(window.dims[2]),
        squares_down_(CeilDiv(down_.out, 2)),
        squares_across_(CeilDiv(across_.out, 2)),
        squares_(images * squares_down_ * squares_across_),
        batch_(ChooseBatch()),
        blocks_(CeilDiv(filters, kFilterBlock)),
        pitch_(RoundUp(channels, kGranule)),
        plane_((batch_ * pitch_) | kGranule) {}

  int64_t ScratchBytes(int threads) const {
    return (pitch_ + std::min<int64_t>(tiles(), threads) * kPoints * plane_) *
           int64_t{sizeof(float)};
  }

  void Run(const Loops& loops, RunContext& context) const {
    auto* zeros = reinterpret_cast<float*>(call_.scratch);
    std::fill_n(zeros, pitch_, 0);
    LaneMemo transformed(tiles());
    context.ForEachTile(tiles(), [&](int64_t tile, Lane lane) {
      const int64_t first = tile / blocks_ * batch_;
      const int64_t count = std::min(batch_, squares_ - first);
      float* patches = zeros + pitch_ + lane.index * kPoints * plane_;
      if (transformed.Lacks(lane, first)) TransformPatches(loops, first, count, zeros, patches);
      RunTile(loops, patches, first, count, tile % blocks_ * kFilterBlock, lane.scratch);
    });
  }

 private:
  // Squares side by side, whose first result is at that place.
  struct Strip {
    int64_t done;  // Squares of the batch before these.
    int64_t squares;
    int64_t image;
    int64_t line;
    int64_t column;
  };

  // Few squares stay in the L2 cache. But more of them read the weights less often, which counts
  // once those do not stay there too.
  int64_t ChooseBatch() const {
    const int64_t most = channels * filters > 16384 && channels <= 1024 ? 96 : 48;
    if (squares_ <= most + most / 4) return squares_;
    return CeilDiv(squares_, RoundUp(CeilDiv(squares_, most), 2));
  }

  int64_t tiles() const { return CeilDiv(squares_, batch_) * blocks_; }

  template <class Visit>
  void ForEachStrip(int64_t first, int64_t count, Visit visit) const {
    for (int64_t done = 0, squares = 0; done < count; done += squares) {
      const int64_t row = (first + done) / squares_across_;
      const int64_t column = (first + done) % squares_across_;
      squares = std::min(squares_across_ - column, count - done);
      visit(Strip{done, squares, row / squares_down_, row % squares_down_ * 2, column * 2});
    }
  }

  void TransformPatches(const Loops& loops, int64_t first, int64_t count, const float* zeros,
                        float* patches) const {
    ForEachStrip(first, count, [&](const Strip& strip) {
      std::array<const float*, 4> lines;
      for (int i = 0; i < 4; ++i) {
        const int64_t from = down_.InputOf(strip.line, i);
        lines[i] = from < 0 ? nullptr : x + (strip.image * down_.in + from) * across_.in * channels;
      }
      for (int64_t square = 0; square < strip.squares; ++square) {
        std::array<const float*, kPoints> pixels;
        for (int j = 0; j < 4; ++j) {
          const int64_t from = across_.InputOf(strip.column + 2 * square, j);
          for (int i = 0; i < 4; ++i) {
            pixels[4 * i + j] =
                from < 0 || lines[i] == nullptr ? zeros : lines[i] + from * channels;
          }
        }
        loops.pixels.from_patch(patches + (strip.done + square) * pitch_, plane_, pixels, channels);
      }
    });
  }

  void RunTile(const Loops& loops, const float* patches, int64_t first, int64_t count,
               int64_t filter, Scratch scratch) const {
    const int64_t width = std::min(kFilterBlock, filters - filter);
    const int64_t plane = count * kFilterBlock + kGranule;
    const Scratch whole = scratch;
    auto* sums = reinterpret_cast<float*>(scratch.Take(kPoints * plane * int64_t{sizeof(float)}));
    const WinogradFilters b(weights, channels, filters);
    for (int64_t point = 0; point < kPoints; ++point) {
      const int64_t column = b.ColumnOf(filter, point);
      Gemm(loops,
           {.dtype = Dtype::kF32,
            .m = count,
            .n = width,
            .k = channels,
            .a = Matrix::Of(patches + point * plane_, pitch_),
            .b = Matrix::Of(b).At(0, column, sizeof(float)),
            .c = reinterpret_cast<std::byte*>(sums + point * plane),
            .c_stride = kFilterBlock,
            .packed_b = {call_.packed, b.columns(), column}},
           scratch);
    }
    std::vector<ProductTiles::Tile> doubtful;  // Their repair needs the room that `sums` has.
    ForEachStrip(first, count, [&](const Strip& strip) {
      const int64_t lines = std::min<int64_t>(2, down_.out - strip.line);
      const int64_t pixels = std::min(2 * strip.squares, across_.out - strip.column);
      const int64_t start = (strip.image * down_.out + strip.line) * across_.out + strip.column;
      std::array<float, kFilterBlock> beyond;  // Takes the results that lie outside the image.
      bool finite = true;
      for (int64_t square = 0; square < strip.squares; ++square) {
        const auto place = [&](int64_t line, int64_t pixel) {
          return line < lines && pixel < pixels
                     ? y + (start + line * across_.out + pixel) * filters + filter
                     : beyond.data();
        };
        finite &= loops.pixels.to_square({place(0, 2 * square), place(0, 2 * square + 1),
                                          place(1, 2 * square), place(1, 2 * square + 1)},
                                         sums + (strip.done + square) * kFilterBlock, plane,
                                         bias != nullptr ? bias + filter : nullptr, width);
      }
      const int64_t joined = pixels == across_.out ? lines : 1;  // Whole lines follow each other.
      for (int64_t line = 0; line < lines; line += joined) {
        const ProductTiles::Tile results = {0, start + line * across_.out, joined * pixels, filter,
                                            width};
        finite ? Finish(results, scratch) : doubtful.push_back(results);
      }
    });
    for (const ProductTiles::Tile& results : doubtful) {
      Repair(loops, results, whole);
      Finish(results, whole);
    }
  }

  void Finish(const ProductTiles::Tile& results, Scratch scratch) const {
    if (call_.epilogue == nullptr) return;
    call_.epilogue->Apply(results.row * filters + results.column, results.rows, results.columns,
                          filters, scratch);
  }

  // The transforms turn an infinity into NaN, and can overflow where the direct sum does not.
  void Repair(const Loops& loops, const ProductTiles::Tile& results, Scratch scratch) const {
    auto* direct = reinterpret_cast<float*>(
        scratch.Take(results.rows * results.columns * int64_t{sizeof(float)}));
    ConvolveDirectly(loops, *this, nullptr, results, direct, results.columns, scratch);
    for (int64_t row = 0; row < results.rows; ++row) {
      float* to = y + (results.row + row) * filters + results.column;
      for (int64_t i = 0; i < results.columns; ++i) {
        if (!std::isfinite(to[i])) to[i] = direct[row * results.columns + i];
      }
    }
  }

  const KernelCall& call_;
  const Window::Dim& down_;
  const Window::Dim& across_;
  int64_t squares_down_;
  int64_t squares_across_;
  int64_t squares_;
  int64_t batch_;
  int64_t blocks_;
  int64_t pitch_;  // Between the patches of a point.
  int64_t plane_;  // Between points: an odd number of cache lines, so they share no cache set.
};

std::optional<Packing> PackTransformed(const Loops& loops, const KernelCall& call) {
  const PixelConvolution convolution(call);
  if (convolution.weights == nullptr) return std::nullopt;
  const int64_t channels = convolution.channels;
  const int64_t filters = convolution.filters;
  const int64_t columns = WinogradFilters(nullptr, channels, filters).columns();
  return Packing{
      1, absl::StrCat("winograd ", channels), PackedBytes(Dtype::kF32, channels, columns),
      [=, &loops](const std::byte* weights, std::byte* packed) {
        const WinogradFilters b(reinterpret_cast<const float*>(weights), channels, filters);
        Pack(loops, Dtype::kF32, Matrix::Of(b), channels, columns, packed);
      }};
}

}  // namespace

const KernelFunctions kWinogradConvolution = {
    [](const Loops& loops, const KernelCall& call, RunContext& context) {
      Winograd(call).Run(loops, context);
      return absl::OkStatus();
    },
    [](const KernelCall& call, int threads) { return Winograd(call).ScratchBytes(threads); },
    PackTransformed};

}  // namespace opmux::cpu

// matmul and linear: the result is cut into tiles, each one single-threaded Gemm over all of k.
#include "absl/strings/str_cat.h"
#include "kernels/core/geometry.h"
#include "kernels/core/walk.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/program/convert.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

class TiledProduct {
 public:
  TiledProduct(const KernelCall& call, bool linear)
      : call_(call), shape_(ProductShape(call, linear)) {
    ChooseTiles();
  }

  int64_t ScratchBytes(int threads) const {
    return tiling().lanes(threads) * StagingBytes() + WidenedBytes(call_.inputs);
  }

  // One constant matrix on the right, as a layer's weights are, is packed ahead. With many rows
  // that would gain nothing, since each panel is then packed once and read hundreds of times.
  std::optional<Packing> PackingOfWeights(const Loops& loops) const {
    constexpr int64_t kMostRows = 256;
    const int64_t k = shape_.k;
    const int64_t n = shape_.n;
    const bool mostly_padding = n < 16 || (n < 64 && k > 4096);
    if (call_.inputs[1].data == nullptr || Elements(shape_.batch_b) != 1 || rows_ > kMostRows ||
        stored() != Dtype::kF32 || k == 0 || mostly_padding) {
      return std::nullopt;
    }
    return PackingOf(loops, 1, k, n, shape_.transpose_b);
  }

  void Run(const Loops& loops, RunContext& context) const {
    Scratch scratch(call_.scratch);
    std::array<const std::byte*, 3> inputs = {};
    for (size_t i = 0; i < call_.inputs.size(); ++i) {
      inputs[i] = Widened(loops, call_.inputs[i], scratch, context);
    }
    const Walk batch_a(shape_.batch, BroadcastStrides(shape_.batch_a, shape_.batch));
    const Walk batch_b(shape_.batch, BroadcastStrides(shape_.batch_b, shape_.batch));
    std::byte* staging = scratch.Take(0);
    tiling().Run(context, [&](int64_t begin, int64_t end, Lane lane) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t batch = tile / TilesPerMatrix();
        const int64_t across = CeilDiv(shape_.n, columns_);
        RunTile(loops,
                {.a = inputs[0] + batch_a.Offset(batch) * shape_.m * shape_.k * width(),
                 .b = inputs[1] + batch_b.Offset(batch) * shape_.k * shape_.n * width(),
                 .bias = inputs[2],
                 .batch = batch,
                 .row = tile % TilesPerMatrix() / across * rows_,
                 .column = tile % across * columns_},
                staging + lane.index * StagingBytes(), lane.scratch);
      }
    });
  }

 private:
  struct Tile {
    const std::byte* a;
    const std::byte* b;
    const std::byte* bias;
    int64_t batch;
    int64_t row;
    int64_t column;
  };

  Dtype stored() const { return call_.outputs[0].dtype(); }
  int64_t width() const { return SizeOf(ComputeDtype(stored())); }
  int64_t TilesPerMatrix() const { return CeilDiv(shape_.m, rows_) * CeilDiv(shape_.n, columns_); }
  int64_t Tiles() const { return Elements(shape_.batch) * TilesPerMatrix(); }
  int64_t StagingBytes() const {
    return stored() != ComputeDtype(stored()) ? Scratch::Size(rows_ * columns_ * width()) : 0;
  }

  // Multiply-adds, counting a thin tile as thicker because reading its operands bounds it.
  double TileWork() const {
    return static_cast<double>((rows_ + 8) * (columns_ + 8)) * static_cast<double>(shape_.k + 1);
  }
  Tiling tiling() const { return {Tiles(), static_cast<int64_t>(std::min(TileWork(), 1e9)) / 16}; }

  // Each tile packs its operands again, so their number grows only as the cube root of the work.
  void ChooseTiles() {
    constexpr double kLeastWork = 1 << 20;
    constexpr double kMostWork = 1 << 30;  // Bounds the wait for a cancellation.
    rows_ = std::clamp<int64_t>(shape_.m, 1, 2048);
    columns_ = std::clamp<int64_t>(shape_.n, 1, 2048);
    while (std::max(rows_, columns_) > 32) {
      const auto tiles = static_cast<double>(Tiles());
      if (TileWork() <= std::min(kLeastWork * tiles * tiles, kMostWork)) break;
      // Packing b costs more than reading a again, so tiles are tall.
      const bool tall = rows_ > 4 * columns_ || (columns_ <= 64 && rows_ > columns_);
      int64_t& longer = tall || columns_ <= 32 ? rows_ : columns_;
      longer = RoundUp(CeilDiv(longer, 2), longer > 128 ? 64 : 16);
    }
  }

  void RunTile(const Loops& loops, const Tile& tile, std::byte* staging, Scratch scratch) const {
    const int64_t m = shape_.m;
    const int64_t k = shape_.k;
    const int64_t n = shape_.n;
    const int64_t rows = std::min(rows_, m - tile.row);
    const int64_t columns = std::min(columns_, n - tile.column);
    const int64_t first = (tile.batch * m + tile.row) * n + tile.column;
    std::byte* out = call_.outputs[0].data + first * SizeOf(stored());
    const bool staged = StagingBytes() > 0;
    std::byte* c = staged ? staging : out;
    const int64_t c_stride = staged ? columns : n;

    const Matrix a = {tile.a, shape_.transpose_a ? m : k, shape_.transpose_a};
    const Matrix b = {tile.b, shape_.transpose_b ? k : n, shape_.transpose_b};
    Gemm(loops,
         {.dtype = ComputeDtype(stored()),
          .m = rows,
          .n = columns,
          .k = k,
          .a = a.At(tile.row, 0, width()),
          .b = b.At(0, tile.column, width()),
          .bias = tile.bias == nullptr ? nullptr : tile.bias + tile.column * width(),
          .c = c,
          .c_stride = c_stride,
          .packed_b = {call_.packed, tile.column},
          .b_is_vector = call_.inputs[1].shape().size() == 1},
         scratch);
    for (int64_t row = 0; row < rows && staged; ++row) {
      Convert(loops, stored(), out + row * n * SizeOf(stored()), ComputeDtype(stored()),
              c + row * c_stride * width(), columns);
    }
    if (call_.epilogue != nullptr) call_.epilogue->Apply(first, rows, columns, n, scratch);
  }

  const KernelCall& call_;
  MatmulShape shape_;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
};

template <bool kLinear>
KernelFunctions Multiplying() {
  return {[](const Loops& loops, const KernelCall& call, RunContext& context) {
            TiledProduct(call, kLinear).Run(loops, context);
            return absl::OkStatus();
          },
          [](const KernelCall& call, int threads) {
            return TiledProduct(call, kLinear).ScratchBytes(threads);
          },
          [](const Loops& loops, const KernelCall& call) {
            return TiledProduct(call, kLinear).PackingOfWeights(loops);
          }};
}

}  // namespace

void AddMatmulKernels(KernelTable& table) {
  table["matmul"] = Multiplying<false>();
  table["linear"] = Multiplying<true>();
}

}  // namespace opmux::cpu

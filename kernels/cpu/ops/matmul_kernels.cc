// matmul and linear: the result is cut into tiles, each one single-threaded Gemm over all of k.
#include "kernels/core/geometry.h"
#include "kernels/core/walk.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/gemm/product_tiles.h"
#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/program/convert.h"

namespace opmux::cpu {
namespace {

class TiledProduct {
 public:
  TiledProduct(const KernelCall& call, bool linear)
      : call_(call),
        shape_(ProductShape(call, linear)),
        tiles_(Elements(shape_.batch), shape_.m, shape_.n, shape_.k, call.packed != nullptr) {}

  int64_t ScratchBytes(int threads) const {
    return tiles_.lanes(threads) * StagingBytes() + WidenedBytes(call_.inputs);
  }

  // One constant matrix on the right, as a layer's weights are, is packed ahead.
  std::optional<Packing> PackingOfWeights(const Loops& loops) const {
    const bool mostly_padding = shape_.n < 16 && shape_.k > 4096;
    if (call_.inputs[1].data == nullptr || call_.inputs[1].shape().size() == 1 ||
        Elements(shape_.batch_b) != 1 || stored() != Dtype::kF32 || shape_.k == 0 ||
        mostly_padding) {
      return std::nullopt;
    }
    return PackingOf(loops, 1, shape_.k, shape_.n, shape_.transpose_b);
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
    tiles_.Run(context, [&](const ProductTiles::Tile& tile, Lane lane) {
      RunTile(loops, tile,
              {inputs[0] + batch_a.Offset(tile.matrix) * shape_.m * shape_.k * width(),
               inputs[1] + batch_b.Offset(tile.matrix) * shape_.k * shape_.n * width(), inputs[2]},
              staging + lane.index * StagingBytes(), lane.scratch);
    });
  }

 private:
  struct Operands {
    const std::byte* a;
    const std::byte* b;
    const std::byte* bias;
  };

  Dtype stored() const { return call_.outputs[0].dtype(); }
  int64_t width() const { return SizeOf(ComputeDtype(stored())); }
  int64_t StagingBytes() const {
    return stored() != ComputeDtype(stored()) ? Scratch::Size(tiles_.most_elements() * width()) : 0;
  }

  void RunTile(const Loops& loops, const ProductTiles::Tile& tile, const Operands& operands,
               std::byte* staging, Scratch scratch) const {
    const int64_t m = shape_.m;
    const int64_t k = shape_.k;
    const int64_t n = shape_.n;
    const int64_t first = (tile.matrix * m + tile.row) * n + tile.column;
    std::byte* out = call_.outputs[0].data + first * SizeOf(stored());
    const bool staged = StagingBytes() > 0;
    std::byte* c = staged ? staging : out;
    const int64_t c_stride = staged ? tile.columns : n;

    const Matrix a = {operands.a, shape_.transpose_a ? m : k, shape_.transpose_a};
    const Matrix b = {operands.b, shape_.transpose_b ? k : n, shape_.transpose_b};
    Gemm(loops,
         {.dtype = ComputeDtype(stored()),
          .m = tile.rows,
          .n = tile.columns,
          .k = k,
          .a = a.At(tile.row, 0, width()),
          .b = b.At(0, tile.column, width()),
          .bias = operands.bias == nullptr ? nullptr : operands.bias + tile.column * width(),
          .c = c,
          .c_stride = c_stride,
          .packed_b = {call_.packed, n, tile.column},
          .b_is_vector = call_.inputs[1].shape().size() == 1},
         scratch);
    for (int64_t row = 0; row < tile.rows && staged; ++row) {
      Convert(loops, stored(), out + row * n * SizeOf(stored()), ComputeDtype(stored()),
              c + row * c_stride * width(), tile.columns);
    }
    if (call_.epilogue != nullptr)
      call_.epilogue->Apply(first, tile.rows, tile.columns, n, scratch);
  }

  const KernelCall& call_;
  MatmulShape shape_;
  ProductTiles tiles_;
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

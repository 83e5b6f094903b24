// scaled_dot_product_attention. A tile is a few queries of one head, and only their scores exist at
// a time. So memory is linear in the length, and a head's bits do not depend on the other heads.
#include <cmath>
#include <limits>

#include "kernels/core/sequence.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/lane_memo.h"
#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/program/convert.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

struct AttentionLayout {
  explicit AttentionLayout(const KernelCall& call)
      : shape(*AttentionShape::Of(
            call.inputs[0].shape(), call.inputs[1].shape(), call.inputs[2].shape(),
            call.inputs.size() == 4 ? call.inputs[3].shape() : Shape(), *call.attrs)),
        dtype(ComputeDtype(call.outputs[0].dtype())),
        causal(call.attrs->Bool("is_causal")),
        pitch(RoundUp(std::max<int64_t>(shape.keys, 1), kGranule) | kGranule),
        block(ChooseBlock()),
        blocks(CeilDiv(shape.queries, block)),
        key_bytes(PackedBytes(dtype, shape.depth, shape.keys)),
        value_bytes(causal ? 0 : PackedBytes(dtype, shape.keys, shape.value_depth)),
        lane_bytes(
            key_bytes + value_bytes +
            Scratch::Size(((block + 1) * pitch + block * shape.value_depth) * SizeOf(dtype))),
        tiling(Elements(shape.batch) * blocks, 4 * block * std::min(pitch, Tiling::kElements)) {}

  // The scores should leave room in the L2 cache for the keys and values.
  int64_t ChooseBlock() const {
    const int64_t most = std::clamp<int64_t>(49152 / pitch / 6 * 6, causal ? 48 : 24, kMostQueries);
    return std::min(shape.queries,
                    RoundUp(CeilDiv(shape.queries, CeilDiv(shape.queries, most)), 6));
  }

  static constexpr int64_t kMostQueries = 96;

  AttentionShape shape;
  Dtype dtype;
  bool causal;
  int64_t pitch;  // Between rows of scores. An odd number of cache lines uses all cache sets.
  int64_t block;  // Queries in a tile.
  int64_t blocks;
  int64_t key_bytes;    // Packed once for all tiles of a head that a lane takes.
  int64_t value_bytes;  // Likewise, unless each tile sees another number of them.
  int64_t lane_bytes;
  Tiling tiling;
};

template <class T>
class Attender : AttentionLayout {
 public:
  Attender(const Loops& loops, const KernelCall& call, RunContext& context)
      : AttentionLayout(call), loops_(loops), call_(call) {
    Scratch scratch(call.scratch);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      inputs_[i] = reinterpret_cast<const T*>(Widened(loops, call.inputs[i], scratch, context));
    }
    lanes_ = scratch.Take(0);
  }

  void Run(RunContext& context) const {
    const std::array walks = {shape.MatricesOf(kQuery), shape.MatricesOf(kKey),
                              shape.MatricesOf(kValue), shape.MatricesOf(kMask),
                              shape.MatricesOf(kResult)};
    LaneMemo packed(tiling.tiles());
    tiling.Run(context, [&](int64_t begin, int64_t end, Lane lane) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t first = tile % blocks * block;
        Offsets offsets;
        for (size_t i = 0; i < walks.size(); ++i) offsets[i] = walks[i].Offset(tile / blocks);
        for (const auto each : {kQuery, kMask, kResult})
          offsets[each] += first * shape.row_strides[each];
        RunTile(offsets, first, packed.Lacks(lane, tile / blocks), lane);
      }
    });
  }

 private:
  using enum AttentionShape::Operand;
  using Offsets = std::array<int64_t, 5>;
  static constexpr T kHidden = -std::numeric_limits<T>::infinity();

  // What a row of the mask adds to the scores.
  void ReadMask(int64_t offset, int64_t keys, T* addends) const {
    const TensorRef& mask = call_.inputs[3];
    const int64_t count = shape.mask_key_stride == 0 ? 1 : keys;
    if (mask.dtype() == Dtype::kBool) {
      const std::byte* seen = mask.data + offset;
      for (int64_t i = 0; i < count; ++i) addends[i] = seen[i] != std::byte{0} ? 0 : kHidden;
    } else {
      Convert(loops_, dtype, reinterpret_cast<std::byte*>(addends), mask.dtype(),
              mask.data + offset * SizeOf(mask.dtype()), count);
    }
    std::fill(addends + count, addends + keys, addends[0]);
  }

  Matrix MatrixOf(AttentionShape::Operand operand, const Offsets& offsets) const {
    return Matrix::Of(inputs_[operand] + offsets[operand], shape.row_strides[operand],
                      operand == kKey);
  }

  // Turns a query's scores into weights, and returns the factor that would make their sum 1.
  T Weigh(T* scores, const T* addends, int64_t seen, int64_t keys) const {
    const double sum =
        seen > 0 ? loops_.rows[dtype].weigh_scores(scores, addends, shape.scale, seen) : 0;
    const bool zero = keys == 0 || (sum == 0 && shape.zero_weights != AttentionShape::kNever) ||
                      (std::isnan(sum) && shape.zero_weights == AttentionShape::kUndefined);
    std::fill(scores + (zero ? 0 : seen), scores + keys, 0);
    return zero ? 1 : 1 / static_cast<T>(sum);
  }

  void RunTile(const Offsets& offsets, int64_t first, bool new_head, Lane lane) const {
    const int64_t rows = std::min(block, shape.queries - first);
    const int64_t keys = causal ? std::min(shape.keys, first + rows) : shape.keys;
    const int64_t width = shape.value_depth;
    std::byte* packed_keys = lanes_ + lane.index * lane_bytes;
    std::byte* packed_values = causal ? nullptr : packed_keys + key_bytes;
    T* scores = reinterpret_cast<T*>(packed_keys + key_bytes + value_bytes);
    T* addends = call_.inputs.size() == 4 ? scores + block * pitch : nullptr;
    T* results = scores + (block + 1) * pitch;
    if (new_head) {
      Pack(loops_, dtype, MatrixOf(kKey, offsets), shape.depth, shape.keys, packed_keys);
      if (!causal) Pack(loops_, dtype, MatrixOf(kValue, offsets), keys, width, packed_values);
    }
    Gemm(loops_,
         {dtype,
          rows,
          keys,
          shape.depth,
          MatrixOf(kQuery, offsets),
          MatrixOf(kKey, offsets),
          nullptr,
          reinterpret_cast<std::byte*>(scores),
          pitch,
          {packed_keys, shape.keys}},
         lane.scratch);
    std::array<T, kMostQueries> factors;
    for (int64_t row = 0; row < rows; ++row) {
      if (addends != nullptr && keys > 0 && (row == 0 || shape.row_strides[kMask] != 0)) {
        ReadMask(offsets[kMask] + row * shape.row_strides[kMask], keys, addends);
      }
      factors[row] = Weigh(scores + row * pitch, addends,
                           causal ? std::min(keys, first + row + 1) : keys, keys);
    }
    Gemm(loops_,
         {dtype,
          rows,
          width,
          keys,
          Matrix::Of(scores, pitch),
          MatrixOf(kValue, offsets),
          nullptr,
          reinterpret_cast<std::byte*>(results),
          width,
          {packed_values, width}},
         lane.scratch);
    Store(results, factors.data(), rows, offsets[kResult]);
  }

  void Store(T* results, const T* factors, int64_t rows, int64_t offset) const {
    const TensorRef& y = call_.outputs[0];
    const int64_t width = shape.value_depth;
    const int64_t stride = shape.row_strides[kResult];
    const auto scale_rows = loops_.rows[dtype].scale_rows;
    std::byte* to = y.data + offset * SizeOf(y.dtype());
    if (y.dtype() == dtype) return scale_rows(to, stride, results, factors, rows, width);
    scale_rows(results, width, results, factors, rows, width);
    for (int64_t row = 0; row < rows; ++row) {
      Convert(loops_, y.dtype(), to + row * stride * SizeOf(y.dtype()), dtype,
              reinterpret_cast<const std::byte*>(results + row * width), width);
    }
  }

  const Loops& loops_;
  const KernelCall& call_;
  std::array<const T*, 3> inputs_;
  std::byte* lanes_;
};

}  // namespace

void AddAttentionKernel(KernelTable& table) {
  table["scaled_dot_product_attention"] = {
      [](const Loops& loops, const KernelCall& call, RunContext& context) {
        WithFloat(call.outputs[0].dtype(),
                  [&]<class T>(T) { Attender<T>(loops, call, context).Run(context); });
        return absl::OkStatus();
      },
      [](const KernelCall& call, int threads) {
        const AttentionLayout layout(call);
        return WidenedBytes(call.inputs.first(3)) +
               layout.tiling.lanes(threads) * layout.lane_bytes;
      }};
}

}  // namespace opmux::cpu

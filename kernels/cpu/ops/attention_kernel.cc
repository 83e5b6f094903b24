// scaled_dot_product_attention. A tile is a few queries of one head, and only their scores exist at
// a time. So memory is linear in the length, and a head's bits do not depend on the other heads.
#include <limits>

#include "kernels/core/sequence.h"
#include "kernels/cpu/gemm/gemm.h"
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
        block(CeilDiv(shape.queries, CeilDiv(shape.queries, 96))),
        blocks(CeilDiv(shape.queries, block)),
        pitch(RoundUp(std::max<int64_t>(shape.keys, 1), kGranule)),
        lane_bytes(Scratch::Size(((block + 2) * pitch + block * shape.value_depth) *
                                 SizeOf(ComputeDtype(call.outputs[0].dtype())))),
        tiling(Elements(shape.batch) * blocks, 4 * block * std::min(pitch, Tiling::kElements)) {}

  AttentionShape shape;
  int64_t block;  // Queries in a tile.
  int64_t blocks;
  int64_t pitch;  // Between rows of scores.
  int64_t lane_bytes;
  Tiling tiling;
};

template <class T>
class Attender : AttentionLayout {
 public:
  Attender(const Loops& loops, const KernelCall& call, RunContext& context)
      : AttentionLayout(call), loops_(loops), call_(call), causal_(call.attrs->Bool("is_causal")) {
    Scratch scratch(call.scratch);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      inputs_[i] = reinterpret_cast<const T*>(Widened(loops, call.inputs[i], scratch, context));
    }
    lanes_ = scratch.Take(0);
  }

  void Run(RunContext& context) const {
    using enum AttentionShape::Operand;
    const std::array walks = {shape.MatricesOf(kQuery), shape.MatricesOf(kKey),
                              shape.MatricesOf(kValue), shape.MatricesOf(kMask)};
    tiling.Run(context, [&](int64_t begin, int64_t end, Lane lane) {
      for (int64_t tile = begin; tile < end; ++tile) {
        std::array<int64_t, 4> offsets;
        for (size_t i = 0; i < walks.size(); ++i) offsets[i] = walks[i].Offset(tile / blocks);
        RunTile(tile / blocks, offsets, tile % blocks * block, lane);
      }
    });
  }

 private:
  static constexpr Dtype kDtype = sizeof(T) == 4 ? Dtype::kF32 : Dtype::kF64;
  static constexpr T kHidden = -std::numeric_limits<T>::infinity();

  // What a row of the mask adds to the scores.
  void ReadMask(int64_t offset, int64_t keys, T* addends) const {
    const TensorRef& mask = call_.inputs[3];
    const int64_t count = shape.mask_key_stride == 0 ? 1 : keys;
    if (mask.dtype() == Dtype::kBool) {
      const std::byte* seen = mask.data + offset;
      for (int64_t i = 0; i < count; ++i) addends[i] = seen[i] != std::byte{0} ? 0 : kHidden;
    } else {
      Convert(loops_, kDtype, reinterpret_cast<std::byte*>(addends), mask.dtype(),
              mask.data + offset * SizeOf(mask.dtype()), count);
    }
    std::fill(addends + count, addends + keys, addends[0]);
  }

  void RunTile(int64_t matrix, const std::array<int64_t, 4>& offsets, int64_t first,
               Lane lane) const {
    const int64_t rows = std::min(block, shape.queries - first);
    const int64_t keys = causal_ ? std::min(shape.keys, first + rows) : shape.keys;
    const int64_t padded = RoundUp(keys, kGranule);
    const bool masked = call_.inputs.size() == 4;
    T* scores = reinterpret_cast<T*>(lanes_ + lane.index * lane_bytes);
    T* addends = scores + block * pitch;
    T* logits = addends + pitch;
    T* results = logits + pitch;
    const auto multiply = [&](Matrix a, Matrix b, int64_t n, int64_t k, T* c, int64_t stride) {
      Gemm(loops_, {kDtype, rows, n, k, a, b, nullptr, reinterpret_cast<std::byte*>(c), stride},
           lane.scratch);
    };
    if (keys > 0) {
      multiply(Matrix::Of(inputs_[0] + offsets[0] + first * shape.depth, shape.depth),
               Matrix::Of(inputs_[1] + offsets[1], shape.depth, /*transposed=*/true), keys,
               shape.depth, scores, pitch);
    }
    const std::array<T, 2> factors = {static_cast<T>(shape.scale), 1};
    for (int64_t row = 0; row < rows && keys > 0; ++row) {
      T* line = scores + row * pitch;
      if (masked && (row == 0 || shape.mask_query_stride != 0)) {
        ReadMask(offsets[3] + (first + row) * shape.mask_query_stride, keys, addends);
      }
      const int64_t seen = causal_ ? std::min(keys, first + row + 1) : keys;
      loops_.filters[kDtype].blend_rows(logits, line, addends - line, factors.data(),
                                        masked ? 2 : 1, seen);
      std::fill(logits + seen, logits + padded, kHidden);
      // A query that sees no key gives zeros, where softmax would give NaN.
      if (std::all_of(logits, logits + seen, [](T logit) { return logit == kHidden; })) {
        std::fill_n(line, keys, 0);
      } else {
        loops_.rows[kDtype].softmax(line, logits, padded);
      }
    }
    multiply(Matrix::Of(scores, pitch), Matrix::Of(inputs_[2] + offsets[2], shape.value_depth),
             shape.value_depth, keys, results, shape.value_depth);
    const TensorRef& y = call_.outputs[0];
    const int64_t to = (matrix * shape.queries + first) * shape.value_depth;
    Convert(loops_, y.dtype(), y.data + to * SizeOf(y.dtype()), kDtype,
            reinterpret_cast<const std::byte*>(results), rows * shape.value_depth);
  }

  const Loops& loops_;
  const KernelCall& call_;
  bool causal_;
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

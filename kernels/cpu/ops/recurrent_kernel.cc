// recurrent. A tile takes a few rows through a stretch of steps. The state stays in the compute
// dtype meanwhile, and the product gives a row the same bits among any others.
#include "kernels/core/sequence.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/program/convert.h"

namespace opmux::cpu {
namespace {

struct RecurrentLayout {
  static constexpr int64_t kRowsInTile = 6;
  static constexpr int64_t kRowsInOneStep = 12;  // There the weights are in no core's cache yet.

  explicit RecurrentLayout(const KernelCall& call)
      : shape(*RecurrentShape::Of(call.inputs[0].shape(), call.inputs[1].shape(),
                                  call.inputs[2].shape(), call.inputs[3].shape(), *call.attrs)),
        pitch(RoundUp(shape.width, kGranule)),
        sums_pitch(shape.gates * pitch),
        tiles(CeilDiv(shape.rows, shape.steps == 1 ? kRowsInOneStep : kRowsInTile)),
        tile_rows(CeilDiv(shape.rows, std::max<int64_t>(tiles, 1))),
        line_bytes(pitch * SizeOf(ComputeDtype(call.inputs[0].dtype()))),
        state_bytes(2 * shape.rows * line_bytes),
        lane_bytes((tile_rows * (shape.gates + 2) + 8) * line_bytes) {}

  RecurrentShape shape;
  int64_t pitch;  // The width in whole granules, which elementwise loops need.
  int64_t sums_pitch;
  int64_t tiles;
  int64_t tile_rows;
  int64_t line_bytes;
  int64_t state_bytes;
  int64_t lane_bytes;
};

template <class T>
class Recurrence : RecurrentLayout {
 public:
  Recurrence(const Loops& loops, const KernelCall& call, RunContext& context)
      : RecurrentLayout(call), loops_(loops), call_(call) {
    Scratch scratch(call.scratch);
    weight_ = reinterpret_cast<const T*>(Widened(loops, call.inputs[1], scratch, context));
    bias_ = reinterpret_cast<const T*>(Widened(loops, call.inputs[2], scratch, context));
    state_ = reinterpret_cast<T*>(scratch.Take(state_bytes));
    lanes_ = scratch.Take(0);
  }

  void Run(RunContext& context) const {
    std::fill_n(state_, 2 * shape.rows * pitch, 0);
    for (int64_t line = 0; line < shape.states * shape.rows; ++line) {
      Load(call_.inputs[3], line, state_ + line * pitch);
    }
    // Cancellation is checked between stretches.
    const int64_t stretch = std::max<int64_t>((1 << 24) / sums_pitch / pitch, 1);
    for (int64_t first = 0; first < shape.steps; first += stretch) {
      context.ForEachTile(tiles, [&](int64_t tile, Lane lane) {
        std::fill_n(lanes_ + lane.index * lane_bytes, lane_bytes, std::byte{0});
        for (int64_t i = first; i < std::min(shape.steps, first + stretch); ++i) {
          Step(shape.reverse ? shape.steps - 1 - i : i, tile * tile_rows, lane);
        }
      });
    }
    for (int64_t line = 0; line < shape.states * shape.rows; ++line) {
      Store(state_ + line * pitch, call_.outputs[1], line);
    }
  }

 private:
  using enum RecurrentShape::Cell;
  static constexpr Dtype kDtype = sizeof(T) == 4 ? Dtype::kF32 : Dtype::kF64;

  // A line is `width` elements of a tensor.
  void Load(const TensorRef& tensor, int64_t line, T* to) const {
    Convert(loops_, kDtype, reinterpret_cast<std::byte*>(to), tensor.dtype(),
            tensor.data + line * shape.width * SizeOf(tensor.dtype()), shape.width);
  }
  void Store(const T* from, const TensorRef& tensor, int64_t line) const {
    Convert(loops_, tensor.dtype(), tensor.data + line * shape.width * SizeOf(tensor.dtype()),
            kDtype, reinterpret_cast<const std::byte*>(from), shape.width);
  }

  Loop LoopOf(const char* name) const { return loops_.bodies.at(name).loops[kDtype]; }
  T* Apply(Loop loop, T* out, const T* a, const T* b = nullptr) const {
    loop(out, a, b == nullptr ? a : b, a, pitch);
    return out;
  }

  // The state's part of `gates` gates, from the one at `place` on.
  void Multiply(const T* state, int64_t rows, int64_t place, int64_t gates, T* sums,
                Scratch scratch) const {
    const int64_t column = place * shape.width;
    Gemm(loops_,
         {.dtype = kDtype,
          .m = rows,
          .n = gates * shape.width,
          .k = shape.width,
          .a = Matrix::Of(state, pitch),
          .b = Matrix::Of(weight_ + column * shape.width, shape.width, /*transposed=*/true),
          .bias = reinterpret_cast<const std::byte*>(bias_ + column),
          .c = reinterpret_cast<std::byte*>(sums + column),
          .c_stride = sums_pitch,
          .packed_b = {column == 0 ? call_.packed : nullptr, shape.gates * shape.width}},
         scratch);
  }

  void Step(int64_t step, int64_t first, Lane lane) const {
    const int64_t rows = std::min(tile_rows, shape.rows - first);
    T* sums = reinterpret_cast<T*>(lanes_ + lane.index * lane_bytes);
    T* reset_states = sums + tile_rows * sums_pitch;
    T* lines = reset_states + tile_rows * pitch;
    const auto from_input = [&](int64_t row, int gate) {
      Load(call_.inputs[0], (step * shape.rows + first + row) * shape.gates + shape.places[gate],
           lines + gate * pitch);
      return lines + gate * pitch;
    };
    const auto from_state = [&](int64_t row, int gate) {
      return sums + row * sums_pitch + shape.places[gate] * shape.width;
    };
    const auto gate_of = [&](Loop activation, int64_t row, int gate) {
      T* line = from_input(row, gate);
      return Apply(activation, line, Apply(add_, line, line, from_state(row, gate)));
    };
    T* states = state_ + first * pitch;
    Multiply(states, rows, 0, shape.gates, sums, lane.scratch);
    if (shape.cell == kGruResetFirst) {
      for (int64_t row = 0; row < rows; ++row) {
        Apply(mul_, reset_states + row * pitch, gate_of(sigmoid_, row, 0), states + row * pitch);
      }
      Multiply(reset_states, rows, shape.places[2], 1, sums, lane.scratch);
    }
    for (int64_t row = 0; row < rows; ++row) {
      T* h = states + row * pitch;
      if (shape.cell == kLstm) {
        T* c = h + shape.rows * pitch;
        T* added = gate_of(sigmoid_, row, 0);
        Apply(mul_, added, added, gate_of(tanh_, row, 2));
        Apply(add_, c, Apply(mul_, c, c, gate_of(sigmoid_, row, 1)), added);
        Apply(mul_, h, Apply(tanh_, h, c), gate_of(sigmoid_, row, 3));
      } else if (shape.cell == kGru || shape.cell == kGruResetFirst) {
        const T* recurrent = from_state(row, 2);
        if (shape.cell == kGru)
          recurrent = Apply(mul_, lines, gate_of(sigmoid_, row, 0), recurrent);
        T* fresh = from_input(row, 2);
        Apply(tanh_, fresh, Apply(add_, fresh, fresh, recurrent));
        Apply(add_, h, Apply(mul_, h, Apply(sub_, h, h, fresh), gate_of(sigmoid_, row, 1)), fresh);
      } else {
        std::copy_n(gate_of(shape.cell == kTanh ? tanh_ : relu_, row, 0), pitch, h);
      }
      Store(h, call_.outputs[0], step * shape.rows + first + row);
    }
  }

  const Loops& loops_;
  const KernelCall& call_;
  const Loop add_ = LoopOf("add");
  const Loop sub_ = LoopOf("sub");
  const Loop mul_ = LoopOf("mul");
  const Loop relu_ = LoopOf("relu");
  const Loop sigmoid_ = LoopOf("sigmoid");
  const Loop tanh_ = LoopOf("tanh");
  const T* weight_;
  const T* bias_;
  T* state_;  // [2, rows, pitch].
  std::byte* lanes_;
};

}  // namespace

void AddRecurrentKernel(KernelTable& table) {
  table["recurrent"] = {
      [](const Loops& loops, const KernelCall& call, RunContext& context) {
        WithFloat(call.inputs[0].dtype(),
                  [&]<class T>(T) { Recurrence<T>(loops, call, context).Run(context); });
        return absl::OkStatus();
      },
      [](const KernelCall& call, int threads) {
        const RecurrentLayout layout(call);
        return WidenedBytes(call.inputs.subspan(1, 2)) + Scratch::Size(layout.state_bytes) +
               std::min<int64_t>(layout.tiles, threads) * layout.lane_bytes;
      },
      [](const Loops& loops, const KernelCall& call) -> std::optional<Packing> {
        const TensorRef& weight = call.inputs[1];
        if (weight.data == nullptr || weight.dtype() != Dtype::kF32) {
          return std::nullopt;
        }
        return PackingOf(loops, 1, weight.shape()[1], weight.shape()[0], /*transposed=*/true);
      }};
}

}  // namespace opmux::cpu

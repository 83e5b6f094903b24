// Attention, with a work group for each query, and recurrent layers, with one for each row.
#include "absl/strings/str_cat.h"
#include "kernels/core/sequence.h"
#include "kernels/gpu/ops/kernel_table.h"

namespace opmux::gpu {
namespace {

// Runs of 32 products are summed in X, and those sums in f64.
constexpr absl::string_view kDot = R"(
#define DEFINE_DOT(name, load_a) \
FUNCTION double name(GLOBAL const char* a, i64 i, GLOBAL const char* b, i64 j, i64 n) { \
  double sum = 0; \
  for (i64 start = 0; start < n; start += 32) { \
    X part = 0; \
    for (i64 t = start; t < min(n, start + 32); ++t) { \
      part = fma(load_a(a, i + t), load_X(b, j + t), part); \
    } \
    sum += part; \
  } \
  return sum; \
}
)";

// The lanes score LANES keys at a time, and then each adds them into its own column of the result,
// which is rescaled whenever a higher score turns up. A group has up to LANES columns.
constexpr absl::string_view kAttentionBody = R"(
  enum { UNSEEN, NEVER, UNDEFINED };
  SHARED X scores[LANES];
  const i64 queries = arg[0], depth = arg[2], width = arg[3], bands = (width + LANES - 1) / LANES;
  const i64 row = quotient(group, bands), column = (group - row * bands) * LANES + lane;
  const i64 matrix = quotient(row, queries), query = row - matrix * queries;
  const i64 keys = arg[7] ? min(arg[1], query + 1) : arg[1];
  const Words of_query = arg + 14, of_key = after(of_query), of_value = after(of_key);
  const Words of_mask = after(of_value), of_result = after(of_mask), row_strides = arg + 9;
  const i64 q = offset_of(of_query, matrix) + query * row_strides[0], k = offset_of(of_key, matrix);
  const i64 v = offset_of(of_value, matrix), m = offset_of(of_mask, matrix) + query * row_strides[3];
  X top = -INFINITY;
  double total = 0, sum = 0;
  for (i64 first = 0; first < keys; first += LANES) {
    const i64 key = first + lane, count = min(keys - first, (i64)LANES);
    if (key < keys) {
      const X score = (X)(dot_of(b0, q, b1, k + key * row_strides[1], depth) * as_double(arg[6]));
      scores[lane] = arg[8] ? score + ADDEND(load_Mask(b3, m + key * arg[5])) : score;
    }
    BARRIER();
    X higher = top;
    for (int i = 0; i < count; ++i) higher = MAXIMUM(higher, scores[i]);
    BARRIER();
    if (key < keys) scores[lane] = higher == -INFINITY ? (X)0 : exp(scores[lane] - higher);
    BARRIER();
    if (column < width) {
      const X shrink = higher == top ? (X)1 : exp(top - higher);
      total *= shrink;
      sum *= shrink;
      for (int i = 0; i < count; ++i) {
        total += scores[i];
        sum += scores[i] * load_X(b2, v + (first + i) * row_strides[2] + column);
      }
    }
    top = higher;
    BARRIER();
  }
  if (column >= width) return;
  if (total != total && arg[4] == UNDEFINED) {
    total = sum = 0;
    for (i64 key = 0; key < keys; ++key) sum += (X)0 * load_X(b2, v + key * row_strides[2] + column);
  }
  const bool zero = total == 0 && (keys == 0 || arg[4] != NEVER);
  store_X(b4, offset_of(of_result, matrix) + query * row_strides[4] + column, (X)(zero ? sum : sum / total));
)";

void Attend(const KernelCall& call, Commands& commands) {
  using enum AttentionShape::Operand;
  const bool masked = call.inputs.size() == 4;
  const TensorRef& y = call.outputs[0];
  const Array mask = masked ? Array::Of(call.inputs[3]) : Array{Dtype::kBool};
  const AttentionShape shape = *AttentionShape::Of(call.inputs[0].shape(), call.inputs[1].shape(),
                                                   call.inputs[2].shape(), mask.shape, *call.attrs);
  const KernelSource source = {
      5,
      absl::StrCat(DefineAccess("X", y.dtype()), DefineAccess("Mask", mask.dtype), kDot,
                   "DEFINE_DOT(dot_of, load_X)\n#define ADDEND(m) ",
                   mask.dtype == Dtype::kBool ? "((m) ? (X)0 : (X)-INFINITY)\n" : "(m)\n"),
      std::string(kAttentionBody)};
  Words words = {shape.queries,
                 shape.keys,
                 shape.depth,
                 shape.value_depth,
                 shape.zero_weights,
                 shape.mask_key_stride,
                 AsWord(shape.scale),
                 call.attrs->Bool("is_causal"),
                 masked};
  words.insert(words.end(), shape.row_strides.begin(), shape.row_strides.end());
  for (const auto operand : {kQuery, kKey, kValue, kMask, kResult})
    words.Add(shape.MatricesOf(operand));
  commands.Run({source,
                {AddressOf(call.inputs[0].data), AddressOf(call.inputs[1].data),
                 AddressOf(call.inputs[2].data), mask.address, AddressOf(y.data)},
                y.elements() / shape.value_depth * CeilDiv(shape.value_depth, kLanes),
                words});
}

// b6 has four lines for each row: h, the next h, c, and the state after a GRU's reset gate.
constexpr absl::string_view kRecurrentBody = R"(
  const i64 steps = arg[0], rows = arg[1], width = arg[2], gates = arg[3];
  const i64 h = group * 4 * width, next = h + width, c = next + width, reset = c + width;
#define FROM_INPUT(gate) load_X(b0, (line * gates + arg[5 + gate]) * width + j)
#define FROM(state, gate) (X)(load_X(b2, arg[5 + gate] * width + j) + \
                              dot_of(b6, state, b1, (arg[5 + gate] * width + j) * width, width))
#define GATE(gate) (FROM_INPUT(gate) + FROM(h, gate))
#define SIGMOID(x) (1 / (1 + exp(-(x))))
  for (i64 j = lane; j < width; j += LANES) {
    store_State(b6, h + j, load_X(b3, group * width + j));
    if (CELL == 0) store_State(b6, c + j, load_X(b3, (rows + group) * width + j));
  }
  for (i64 step = 0; step < steps; ++step) {
    const i64 line = (arg[4] ? steps - 1 - step : step) * rows + group;
    BARRIER();
    for (i64 j = lane; CELL == 2 && j < width; j += LANES) {
      store_State(b6, reset + j, SIGMOID(GATE(0)) * load_State(b6, h + j));
    }
    BARRIER();
    for (i64 j = lane; j < width; j += LANES) {
      X y;
      if (CELL == 0) {
        const X cell = SIGMOID(GATE(1)) * load_State(b6, c + j) + SIGMOID(GATE(0)) * tanh(GATE(2));
        store_State(b6, c + j, cell);
        y = SIGMOID(GATE(3)) * tanh(cell);
      } else if (CELL <= 2) {
        const X fresh =
            tanh(FROM_INPUT(2) + (CELL == 1 ? SIGMOID(GATE(0)) * FROM(h, 2) : FROM(reset, 2)));
        y = fresh + SIGMOID(GATE(1)) * (load_State(b6, h + j) - fresh);
      } else {
        const X sum = GATE(0);
        y = CELL == 3 ? tanh(sum) : MAXIMUM(sum, (X)0);
      }
      store_State(b6, next + j, y);
      store_X(b4, line * width + j, y);
    }
    BARRIER();
    for (i64 j = lane; j < width; j += LANES) store_State(b6, h + j, load_State(b6, next + j));
  }
  for (i64 j = lane; j < width; j += LANES) {
    store_X(b5, group * width + j, load_State(b6, h + j));
    if (CELL == 0) store_X(b5, (rows + group) * width + j, load_State(b6, c + j));
  }
)";

void Recur(const KernelCall& call, Commands& commands) {
  const Dtype dtype = call.inputs[0].dtype();
  const RecurrentShape shape =
      *RecurrentShape::Of(call.inputs[0].shape(), call.inputs[1].shape(), call.inputs[2].shape(),
                          call.inputs[3].shape(), *call.attrs);
  const KernelSource source = {
      7,
      absl::StrCat(DefineAccess("X", dtype), DefineAccess("State", ComputeDtype(dtype)), kDot,
                   "DEFINE_DOT(dot_of, load_State)\n#define CELL ", int{shape.cell}, "\n"),
      std::string(kRecurrentBody)};
  Dispatch dispatch = {
      source, {}, shape.rows, {shape.steps, shape.rows, shape.width, shape.gates, shape.reverse}};
  dispatch.arguments.insert(dispatch.arguments.end(), shape.places.begin(), shape.places.end());
  for (const TensorRef& input : call.inputs) dispatch.buffers.push_back(AddressOf(input.data));
  for (const TensorRef& output : call.outputs) dispatch.buffers.push_back(AddressOf(output.data));
  dispatch.buffers.push_back(
      commands.Scratch(ComputeDtype(dtype), {shape.rows, 4, shape.width}).address);
  commands.Run(dispatch);
}

}  // namespace

void AddSequenceKernels(KernelTable& table) {
  table["scaled_dot_product_attention"] = Attend;
  table["recurrent"] = Recur;
}

}  // namespace opmux::gpu

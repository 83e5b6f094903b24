// Attention, and recurrent layers.
#include "kernels/core/sequence.h"
#include "kernels/core/status.h"
#include "kernels/ops/op_table.h"

namespace opmux {
namespace {

absl::StatusOr<OutputTypes> Attention(const OpCall& call) {
  const TensorType* mask = call.inputs.size() == 4 ? call.inputs[3] : nullptr;
  if (mask != nullptr && mask->dtype != Dtype::kBool && mask->dtype != call.dtype) {
    return Invalid("attn_mask has dtype ", Name(mask->dtype), "; cast it to bool or ",
                   Name(call.dtype));
  }
  OPMUX_ASSIGN_OR_RETURN(AttentionShape shape,
                         AttentionShape::Of(call.shape(0), call.shape(1), call.shape(2),
                                            mask != nullptr ? mask->shape : Shape(), call.attrs));
  return OneOutput(call.dtype, std::move(shape.result));
}

double AttentionWork(const OpCall& call) {
  constexpr double kSoftmax = 32;  // What a score costs besides, in multiply-adds.
  const auto keys =
      static_cast<double>(call.shape(1).rbegin()[call.attrs.Bool("heads_last") ? 2 : 1]);
  const auto depth = static_cast<double>(call.shape(1).back());
  const auto width = static_cast<double>(std::max<int64_t>(call.shape(2).back(), 1));
  return (keys + 1) * (depth + width + kSoftmax) / width / kMultiplyAddsPerUnit;
}

absl::StatusOr<OutputTypes> Recurrent(const OpCall& call) {
  OPMUX_ASSIGN_OR_RETURN(
      const RecurrentShape shape,
      RecurrentShape::Of(call.shape(0), call.shape(1), call.shape(2), call.shape(3), call.attrs));
  return OutputTypes{{call.dtype, {shape.steps, shape.rows, shape.width}},
                     {call.dtype, call.shape(3)}};
}

}  // namespace

void AddSequenceOps(OpTable& table) {
  table.Category("network");
  table
      .Add("scaled_dot_product_attention", kFloats, Complexity::kAdvanced,
           "softmax(scale * query @ key.mT + attn_mask) @ value. Heads may be grouped.")
      .Inputs({"query", "key", "value", "attn_mask?"})
      .InputDtypes(3, kFloats | kBools)
      .Bool("is_causal", false, "Query i sees only the keys up to i.")
      .Optional("scale", AttrType::kFloat, "1 / sqrt(the query's last size) when absent.")
      .Bool("heads_last", false, "All but the mask are [..., length, heads, depth].")
      .Choice("zero_weights",
              {AttentionShape::kZeroWeightsNames.begin(), AttentionShape::kZeroWeightsNames.end()},
              "When a query's weights are 0 instead of NaN: if it sees no key, never, or always.")
      .Rule(Attention)
      .Work(AttentionWork);
  table
      .Add("recurrent", kFloats, Complexity::kAdvanced,
           "One layer and direction of an LSTM, a GRU or an RNN. x is its input after `linear`.")
      .Inputs({"x", "weight", "bias", "state"})
      .Outputs({"y", "last_state"})
      .Choice("cell", {RecurrentShape::kCellNames.begin(), RecurrentShape::kCellNames.end()},
              "gru_reset_first resets the state before its product, as ONNX does by default.")
      .Bool("reverse", false, "Takes the steps from the last to the first.")
      .Optional(
          "gate_order", AttrType::kIntList,
          "Where each of PyTorch's gates (i, f, g, o, or r, z, n) lies; in order when absent.")
      .Rule(Recurrent)
      .Work([](const OpCall& call) {
        return 4 * static_cast<double>(call.shape(1)[0] + 16) / kMultiplyAddsPerUnit;
      });
}

}  // namespace opmux

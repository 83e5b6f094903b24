// ONNX's attention, rotary embedding and recurrent layers.
#include <cmath>

#include "server/models/onnx/operators.h"
#include "server/models/onnx/tensors.h"

namespace opmux::onnx {
namespace {

// [batch, length, heads * size] as [batch, heads, length, size].
Value SplitHeads(const Node& n, const Value& x, const char* attribute) {
  if (x.rank() == 4) return x;
  const int64_t heads = n.Int(attribute);
  if (heads < 1 || x.rank() != 3)
    Fail("the shape ", ToString(x.shape()), " does not have ", heads, " heads");
  return x.Reshape({x.dim(0), x.dim(1), heads, x.dim(2) / heads}).Permute({0, 2, 1, 3});
}

Value JoinHeads(const Value& x) {
  return x.Permute({0, 2, 1, 3}).Reshape({x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

// What Attention adds to the scores, or none. With `causal`, the kernel hides the later keys.
Value AttentionBias(Node& n, int64_t queries, int64_t keys, bool causal) {
  const Value zero = n[0].Like(0);
  const Value hidden = n[0].Like(-INFINITY);
  Value bias;
  const auto allow = [&](const Value& seen) { bias = Where(seen, bias ? bias : zero, hidden); };
  if (n.has(3)) {
    if (n[3].dtype() == Dtype::kBool) {
      allow(n[3]);
    } else {
      bias = n[3].To(n[0].dtype());
    }
    if (bias.rank() > 0 && bias.dim(-1) < keys)
      bias = bias("pad", {{"pad", Shape{0, keys - bias.dim(-1)}}, {"value", -INFINITY}});
  }
  const Value lengths = n.has(6) ? n[6].To(Dtype::kI64).Along(0, 4) : Value();
  if (lengths) allow(n.Arange(keys) < lengths);
  const int64_t left = n.Int("left_window_size", -1);
  const int64_t right = n.Flag("is_causal") && !causal ? 0 : n.Int("right_window_size", -1);
  if (left < 0 && right < 0) return bias;
  const Value offset =
      lengths ? lengths - static_cast<double>(queries) : n.Integers({n.has(4) ? n[4].dim(2) : 0});
  const Value ahead = n.Arange(keys) - n.Arange(queries).Along(0, 2) - offset;
  if (left >= 0) allow(ahead >= static_cast<double>(-left));
  if (right >= 0) allow(ahead <= static_cast<double>(right));
  return bias;
}

// For the options that need all the scores at once. Gives the result, and the fourth output.
std::pair<Value, Value> AttendInSteps(Node& n, const Value& q, const Value& k, const Value& v,
                                      double scale) {
  const auto for_each_head = [&](const Value& x) {
    if (x.dim(1) == 0 || q.dim(1) % x.dim(1) != 0) Fail("the query's heads do not form groups");
    return x.Unsqueeze(2)
        .Expand({x.dim(0), x.dim(1), q.dim(1) / x.dim(1), x.dim(2), x.dim(3)})
        .Reshape({x.dim(0), q.dim(1), x.dim(2), x.dim(3)});
  };
  std::array<Value, 4> stages;
  stages[0] = Matmul(q, for_each_head(k), false, true) * scale;
  const double cap = n.Float("softcap", 0);
  stages[1] = cap > 0 ? (stages[0] / cap)("tanh") * cap : stages[0];
  const Value bias = AttentionBias(n, q.dim(2), k.dim(2), /*causal=*/false);
  stages[2] = bias ? stages[1] + bias : stages[1];
  const Value logits =
      DtypeOf(n.Int("softmax_precision", 0)) == Dtype::kF64 ? stages[2].To(Dtype::kF64) : stages[2];
  stages[3] = logits("softmax").To(q.dtype());
  if (bias && bias.elements() > 0) {
    const Value blind =
        Op("eq", {bias("amax", {{"dim", -1}, {"keepdim", true}}), q.Like(-INFINITY)});
    stages[3] = Where(blind, q.Like(0), stages[3]);
  }
  return {Matmul(stages[3], for_each_head(v)), stages.at(n.Int("qk_matmul_output_mode", 0))};
}

Results Attention(Node& n) {
  const Value q = SplitHeads(n, n[0], "q_num_heads");
  Value k = SplitHeads(n, n[1], "kv_num_heads");
  Value v = SplitHeads(n, n[2], "kv_num_heads");
  if (n.has(4)) {
    k = Op("cat", {n[4], k}, {{"dim", 2}});
    v = Op("cat", {n[5], v}, {{"dim", 2}});
  }
  const double scale = n.Float("scale", 1 / std::sqrt(static_cast<double>(q.dim(3))));
  Value y;
  Value scores;
  if (n.wants(3) || n.Float("softcap", 0) > 0 ||
      DtypeOf(n.Int("softmax_precision", 0)) == Dtype::kF64) {
    std::tie(y, scores) = AttendInSteps(n, q, k, v, scale);
  } else {
    const bool causal = n.Flag("is_causal") && !n.has(4) && !n.has(6);
    y = Op("scaled_dot_product_attention", {q, k, v, AttentionBias(n, q.dim(2), k.dim(2), causal)},
           {{"scale", scale}, {"is_causal", causal}});
  }
  return {n[0].rank() == 3 ? JoinHeads(y) : y, k, v, scores};
}

Results RotaryEmbedding(Node& n) {
  const Value x = SplitHeads(n, n[0], "num_heads");
  const int64_t given = n.Int("rotary_embedding_dim", 0);
  const int64_t turned = given > 0 ? given : x.dim(3);
  const auto table = [&](size_t input) {
    return (n.has(3) ? Take(n[input], 0, n[3]) : n[input]).Slice(-1, 0, turned / 2).Unsqueeze(1);
  };
  const Value cos = table(1);
  const Value sin = table(2);
  const bool pairs = n.Flag("interleaved");
  const Value a = pairs ? x.Slice(3, 0, turned, 2) : x.Slice(3, 0, turned / 2);
  const Value b = pairs ? x.Slice(3, 1, turned, 2) : x.Slice(3, turned / 2, turned);
  Value y = Op("stack", {a * cos - b * sin, a * sin + b * cos}, {{"dim", pairs ? 4 : 3}})
                .Reshape({x.dim(0), x.dim(1), x.dim(2), turned});
  if (turned < x.dim(3)) y = Op("cat", {y, x.Slice(3, turned, x.dim(3))}, {{"dim", 3}});
  return n[0].rank() == 3 ? JoinHeads(y) : y;
}

struct Cell {
  const char* name;
  Shape gate_order;  // Where ONNX has each of PyTorch's gates.
  std::vector<absl::string_view> activations;
};

void CheckPlain(const Node& n, const Cell& cell, int64_t steps) {
  if (const Attribute* given = n.Find("activations")) {
    for (size_t i = 0; i < given->strings.size(); ++i) {
      if (given->strings[i] != cell.activations[i % cell.activations.size()])
        Lack("the activation ", QuoteBytes(given->strings[i]), " there");
    }
  }
  if (n.Flag("input_forget")) Lack("input_forget");
  if (n.has(4) &&
      !std::ranges::all_of(n[4].ReadInts(), [steps](int64_t length) { return length == steps; })) {
    Lack("sequences of several lengths in one batch");
  }
}

Results Recurrent(Node& n, const Cell& cell) {
  const bool batch_first = n.Flag("layout");
  const auto swapped = [&](const Value& each) {
    return batch_first ? each.Permute({1, 0, 2}) : each;
  };
  const Value x = swapped(n[0]);
  CheckPlain(n, cell, x.dim(0));
  const absl::string_view direction =
      n.Choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t gate_values = n[2].dim(1);
  const size_t states = cell.gate_order.size() == 4 ? 2 : 1;
  std::vector<std::vector<Value>> parts(1 + states);  // Of each output, for each direction.
  for (int way = 0; way < (direction == "bidirectional" ? 2 : 1); ++way) {
    const auto weights = [&](size_t input) {
      return n.FromWeights([&] { return n[input].At(0, way); });
    };
    const auto bias = [&](int half) {
      return n.FromWeights([&] {
        return n.has(3) ? n[3].At(0, way).Slice(0, half * gate_values, (half + 1) * gate_values)
                        : n.Scalar(0, x.dtype()).Expand({gate_values});
      });
    };
    std::vector<Value> initial;
    for (size_t input = 5; input < 5 + states; ++input) {
      initial.push_back(n.has(input) ? swapped(n[input]).At(0, way)
                                     : n.Scalar(0, x.dtype()).Expand({x.dim(1), n[2].dim(2)}));
    }
    const std::vector<Value> results =
        n.Apply("recurrent",
                {Op("linear", {x, weights(1), bias(0)}), weights(2), bias(1), Op("stack", initial)},
                {{"cell", cell.name},
                 {"gate_order", cell.gate_order},
                 {"reverse", way == 1 || direction == "reverse"}});
    parts[0].push_back(results[0]);
    for (size_t i = 0; i < states; ++i)
      parts[1 + i].push_back(results[1].At(0, static_cast<int64_t>(i)));
  }
  const Value y = Op("stack", parts[0], {{"dim", 1}});
  Results results = batch_first ? y.Permute({2, 0, 1, 3}) : y;
  for (size_t i = 0; i < states; ++i) results.push_back(swapped(Op("stack", parts[1 + i])));
  return results;
}

}  // namespace

void AddSequences(OperatorTable& table) {
  table.AddInF32("Attention", 7,
                 "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap "
                 "softmax_precision left_window_size right_window_size",
                 Attention);
  table.AddInF32("RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim",
                 RotaryEmbedding);
  table.Add("LSTM", 7, "activations direction hidden_size input_forget layout", [](Node& n) {
    return Recurrent(n, {"lstm", {0, 2, 3, 1}, {"Sigmoid", "Tanh", "Tanh"}});
  });
  table.Add("GRU", 6, "activations direction hidden_size layout linear_before_reset", [](Node& n) {
    return Recurrent(n, {n.Flag("linear_before_reset") ? "gru" : "gru_reset_first",
                         {1, 0, 2},
                         {"Sigmoid", "Tanh"}});
  });
  table.Add("RNN", 6, "activations direction hidden_size layout", [](Node& n) {
    const Attribute* given = n.Find("activations");
    const bool relu = given != nullptr && std::ranges::count(given->strings, "Relu") > 0;
    return Recurrent(n, {relu ? "relu" : "tanh", {0}, {relu ? "Relu" : "Tanh"}});
  });
}

}  // namespace opmux::onnx

#include "server/graph/passes/match_layers.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/core/geometry.h"
#include "server/graph/passes/rewriter.h"

namespace opmux {
namespace {

class LayerMatcher : Rewriter {
 public:
  static void Rewrite(Graph& graph) {
    LayerMatcher matcher(graph);
    int cores = 0;  // Each layer is built around one of these ops.
    matcher.Run([&](const Graph::Node& node) {
      if (node.dtype != Dtype::kF32) return kNone;
      for (const char* op : {"mean", "erf", "tanh", "softmax"}) cores += Is(node, op) ? 1 : 0;
      for (const auto match : {&LayerMatcher::Norm, &LayerMatcher::Affine, &LayerMatcher::Gelu,
                               &LayerMatcher::Attention}) {
        const int layer = (matcher.*match)(node);
        if (layer == kNone) continue;
        graph.matched.emplace_back(&matcher.Producer(layer)->def(), cores);
        return layer;
      }
      return kNone;
    });
  }

 private:
  using Node = Graph::Node;
  using Rewriter::Rewriter;

  // The operands of a commutative op in both orders, or none if the node is another op or null.
  static absl::InlinedVector<std::pair<int, int>, 2> BothWays(const Node* node, const char* op) {
    if (node == nullptr || !Is(*node, op)) return {};
    return {{node->inputs[0], node->inputs[1]}, {node->inputs[1], node->inputs[0]}};
  }

  int OperandOf(int id, const char* op) const {
    const Node* node = Producer(id, op);
    return node != nullptr ? node->inputs[0] : kNone;
  }

  // The x of mean(x, -1, keepdim=True).
  int MeanOf(int id) const {
    const Node* mean = Producer(id, "mean");
    if (mean == nullptr || !mean->attrs().Bool("keepdim") || RankOf(id) == 0) return kNone;
    return *ReducedDims(mean->attrs(), RankOf(id)) == DimSet().set(RankOf(id) - 1) ? mean->inputs[0]
                                                                                   : kNone;
  }

  bool IsSquareOf(int id, int x) const {
    if (const Node* power = Producer(id, "pow"))
      return power->inputs[0] == x && ScalarOf(power->inputs[1]) == 2;
    const Node* product = Producer(id, "mul");
    return product != nullptr ? product->inputs == Ids{x, x} : OperandOf(id, "square") == x;
  }

  // x / sqrt(mean(x * x) + eps), where x may be y - mean(y).
  int Norm(const Node& node) {
    absl::InlinedVector<std::pair<int, int>, 4> candidates;  // x, and what is under the root.
    if (Is(node, "div")) candidates.emplace_back(node.inputs[0], OperandOf(node.inputs[1], "sqrt"));
    for (const auto& [x, factor] : BothWays(&node, "mul")) {
      candidates.emplace_back(x, OperandOf(factor, "rsqrt"));
      candidates.emplace_back(x, OperandOf(OperandOf(factor, "reciprocal"), "sqrt"));
    }
    for (const auto& [x, sum] : candidates) {
      for (const auto& [mean, addend] : BothWays(Producer(sum), "add")) {
        const std::optional<double> eps = ScalarOf(addend);
        if (!eps || !IsSquareOf(MeanOf(mean), x) || RankOf(x) != RankOf(node.outputs[0])) continue;
        const Node* sub = Producer(x, "sub");
        const bool centred = sub != nullptr && MeanOf(sub->inputs[1]) == sub->inputs[0];
        return Add(centred ? "layer_norm" : "rms_norm", {centred ? sub->inputs[0] : x},
                   {{"eps", *eps}});
      }
    }
    return kNone;
  }

  // A norm's weight, and then its bias.
  int Affine(const Node& node) {
    const bool bias = Is(node, "add");
    for (const auto& [y, vector] : BothWays(&node, bias ? "add" : "mul")) {
      const Node* norm = Producer(y, "layer_norm");
      if (norm == nullptr && !bias) norm = Producer(y, "rms_norm");
      if (norm == nullptr || norm->inputs.size() != (bias ? 2 : 1) || !HasOneReader(y) ||
          graph().values[vector].owner == nullptr) {
        continue;
      }
      Ids inputs = norm->inputs;
      inputs.push_back(vector);
      return Repeat(*norm, inputs);
    }
    return kNone;
  }

  // factor * x^power * gate^gates.
  struct Monomial {
    bool Equals(double other_factor, int other_power, int other_gates = 0) const {
      return std::abs(factor / other_factor - 1) < 2e-7 && power == other_power &&
             gates == other_gates;
    }

    double factor = NAN;
    int power = 0;
    int gates = 0;
  };

  Monomial MonomialOf(int id, int x, int gate = kNone, int depth = 3) const {
    if (id == x || id == gate) return {1, id == x, id == gate};
    if (const std::optional<double> scalar = ScalarOf(id)) return {*scalar};
    const Node* node = Producer(id);
    if (node == nullptr || depth == 0 || node->inputs.size() != 2) return {};
    if (Is(*node, "pow") && node->inputs[0] == x && ScalarOf(node->inputs[1]) == 3) return {1, 3};
    if (!Is(*node, "mul") && !Is(*node, "div")) return {};
    const Monomial a = MonomialOf(node->inputs[0], x, gate, depth - 1);
    if (Is(*node, "div"))
      return {a.factor / ScalarOf(node->inputs[1]).value_or(NAN), a.power, a.gates};
    const Monomial b = MonomialOf(node->inputs[1], x, gate, depth - 1);
    return {a.factor * b.factor, a.power + b.power, a.gates + b.gates};
  }

  // The form of GELU in which `gate` is 1 + erf(...) or 1 + tanh(...) of x, or null.
  const char* FormOf(int gate, int x) const {
    using std::numbers::sqrt2;
    for (const auto& [curve, one] : BothWays(Producer(gate), "add")) {
      if (ScalarOf(one) != 1) continue;
      if (const int y = OperandOf(curve, "erf");
          y != kNone && MonomialOf(y, x).Equals(1 / sqrt2, 1))
        return "none";
      for (const auto& [sum, scale] : BothWays(Producer(OperandOf(curve, "tanh")), "mul")) {
        if (!MonomialOf(scale, x).Equals(sqrt2 * std::numbers::inv_sqrtpi, 0)) continue;
        for (const auto& [line, cube] : BothWays(Producer(sum), "add")) {
          if (line == x && MonomialOf(cube, x).Equals(0.044715, 3)) return "tanh";
        }
      }
    }
    return nullptr;
  }

  // x * gate / 2, with the three factors in any order.
  int Gelu(const Node& node) {
    if (!Is(node, "mul")) return kNone;
    Ids factors = node.inputs;
    for (const int id : node.inputs) {
      if (const Node* inner = Producer(id, "mul"))
        factors.insert(factors.end(), inner->inputs.begin(), inner->inputs.end());
    }
    for (const int gate : factors) {
      for (const int x : factors) {
        const char* form = FormOf(gate, x);
        if (form != nullptr && MonomialOf(node.outputs[0], x, gate).Equals(0.5, 1, 1)) {
          return Add("gelu", {x}, {{"approximate", std::string(form)}});
        }
      }
    }
    return kNone;
  }

  struct Scores {
    const Node* product = nullptr;
    double scale = 1;
  };

  // query @ key, perhaps times or over a number.
  Scores ScoresOf(int id) const {
    if (!HasOneReader(id)) return {};
    Scores scores = {Producer(id, "matmul")};
    const auto scaled = [&](int product, double scale) {
      if (HasOneReader(product) && std::isnormal(static_cast<float>(scale)))
        scores = {Producer(product, "matmul"), scale};
    };
    for (const auto& [product, factor] : BothWays(Producer(id), "mul"))
      scaled(product, ScalarOf(factor).value_or(0));
    if (const Node* div = Producer(id, "div"))
      scaled(div->inputs[0], 1 / ScalarOf(div->inputs[1]).value_or(0));
    return scores;
  }

  // softmax(scores + mask) @ value. PyTorch's exporter puts zeros in the place of weights that are
  // NaN.
  int Attention(const Node& node) {
    const auto plain = [this](const Node& product) {
      return !product.attrs().Bool("transpose_a") && RankOf(product.inputs[0]) >= 3 &&
             RankOf(product.inputs[1]) >= 3;
    };
    if (!Is(node, "matmul") || !plain(node) || node.attrs().Bool("transpose_b") ||
        !HasOneReader(node.inputs[0]))
      return kNone;
    const Node* where = Producer(node.inputs[0], "where");
    const bool zeroed = where != nullptr && ScalarOf(where->inputs[1]) == 0 &&
                        OperandOf(where->inputs[0], "isnan") == where->inputs[2];
    const int weights = zeroed ? where->inputs[2] : node.inputs[0];
    const Node* softmax = Producer(weights, "softmax");
    const int rank = RankOf(weights);
    if (softmax == nullptr || *ResolveDim(softmax->attrs().Int("dim"), rank) != rank - 1 ||
        graph().values[weights].type.elements() == 0) {
      return kNone;
    }
    Scores scores = ScoresOf(softmax->inputs[0]);
    int mask = kNone;
    for (const auto& [unmasked, addend] : BothWays(Producer(softmax->inputs[0]), "add")) {
      if (scores.product != nullptr) break;
      scores = ScoresOf(unmasked);
      mask = addend;
    }
    constexpr const char* kOp = "scaled_dot_product_attention";
    if (scores.product == nullptr || !plain(*scores.product) || !IsBuiltIn(kOp)) return kNone;
    int key = scores.product->inputs[1];
    if (!scores.product->attrs().Bool("transpose_b")) {
      Shape swap(RankOf(key));
      std::iota(swap.begin(), swap.end(), 0);
      std::swap(swap.rbegin()[0], swap.rbegin()[1]);
      key = Permute(key, swap);
    }
    int query = scores.product->inputs[0];
    if (ShapeOf(weights) != ShapeOf(scores.product->outputs[0])) {  // The mask alone has the rows.
      Shape shape = ShapeOf(weights);
      shape.back() = ShapeOf(query).back();
      query = Add("expand", {query}, {Ints("shape", shape)});
    }
    Ids inputs = {query, key, node.inputs[1]};
    if (mask != kNone) inputs.push_back(mask);
    return Add(
        kOp, inputs,
        {{"scale", scores.scale}, {"zero_weights", std::string(zeroed ? "undefined" : "never")}});
  }
};

}  // namespace

void MatchLayers(Graph& graph) { LayerMatcher::Rewrite(graph); }

}  // namespace opmux

// Attention and recurrent layers, against plain loops in long double.
#include <cmath>

#include "kernels/core/sequence.h"
#include "tests/kernels/ops/exact.h"

namespace opmux::test {
namespace {

// The inputs have the rank 4.
Exact ExactAttention(const std::vector<Values>& in, bool causal) {
  const Shape& q = in[0].shape;
  const Shape& v = in[2].shape;
  Exact exact = {{in[0].dtype, {q[0], q[1], q[2], v[3]}}};
  ForEachIndex({q[0], q[1], q[2]}, [&](const Shape& at) {
    const int64_t head = at[1] / (q[1] / v[1]);
    std::vector<Real> weights;
    Real total = 0;
    for (int64_t key = 0; key < v[2]; ++key) {
      Real score = 0;
      for (int64_t i = 0; i < q[3]; ++i)
        score += in[0].At({at[0], at[1], at[2], i}) * in[1].At({at[0], head, key, i});
      score /= std::sqrt(static_cast<Real>(q[3]));
      if (in.size() == 4) {
        const Real mask = in[3].At({at[0], at[1], at[2], key});
        score += in[3].dtype != Dtype::kBool ? mask : mask != 0 ? 0 : -kInf;
      }
      total += weights.emplace_back(causal && key > at[2] ? 0 : std::exp(score));
    }
    for (int64_t i = 0; i < v[3]; ++i) {
      Real sum = 0;
      for (int64_t key = 0; key < v[2]; ++key)
        sum += weights[key] * in[2].At({at[0], head, key, i});
      exact.Add(total == 0 ? 0 : sum / total, 1);
    }
  });
  return exact;
}

// Gives y, and then the last state.
std::array<Exact, 2> ExactRecurrence(const std::vector<Values>& in, RecurrentShape::Cell cell,
                                     bool reverse) {
  const Shape& x = in[0].shape;
  const int64_t width = in[3].shape[2];
  Values state = in[3];
  Values y = {in[0].dtype, {x[0], x[1], width}, std::vector<Real>(x[0] * x[1] * width)};
  const auto sigmoid = [](Real value) { return 1 / (1 + std::exp(-value)); };
  ForEachIndex({x[1], x[0]}, [&](const Shape& at) {
    const int64_t step = reverse ? x[0] - 1 - at[1] : at[1];
    Real* h = &state.values[at[0] * width];
    const std::vector<Real> before(h, h + width);
    const auto input = [&](int64_t gate, int64_t j) {
      return in[0].At({step, at[0], gate * width + j});
    };
    const auto product = [&](int64_t gate, int64_t j, const std::vector<Real>& of) {
      Real sum = in[2].values[gate * width + j];
      for (int64_t i = 0; i < width; ++i) sum += in[1].At({gate * width + j, i}) * of[i];
      return sum;
    };
    const auto gate = [&](int64_t number, int64_t j) {
      return input(number, j) + product(number, j, before);
    };
    std::vector<Real> reset = before;
    for (int64_t j = 0; j < width; ++j) reset[j] *= sigmoid(gate(0, j));
    for (int64_t j = 0; j < width; ++j) {
      if (cell == RecurrentShape::kLstm) {
        Real& c = h[x[1] * width + j];
        c = sigmoid(gate(1, j)) * c + sigmoid(gate(0, j)) * std::tanh(gate(2, j));
        h[j] = sigmoid(gate(3, j)) * std::tanh(c);
      } else if (cell <= RecurrentShape::kGruResetFirst) {
        const Real fresh =
            std::tanh(input(2, j) + (cell == RecurrentShape::kGru
                                         ? sigmoid(gate(0, j)) * product(2, j, before)
                                         : product(2, j, reset)));
        h[j] = fresh + sigmoid(gate(1, j)) * (before[j] - fresh);
      } else {
        h[j] =
            cell == RecurrentShape::kTanh ? std::tanh(gate(0, j)) : std::max<Real>(gate(0, j), 0);
      }
      y.values[(step * x[1] + at[0]) * width + j] = h[j];
    }
  });
  return {{{y, std::vector<Real>(y.values.size(), 1)},
           {state, std::vector<Real>(state.values.size(), 1)}}};
}

OPMUX_ON_EVERY_TARGET(Sequences, KernelTest);

TEST_P(Sequences, AttentionMeetsItsBoundAndGivesABatchEntryItsOwnBits) {
  struct Heads {
    Shape query, key;
    int64_t width;
    std::optional<Shape> mask;
    bool causal;
  };
  const std::vector<Heads> cases = {
      {{2, 2, 100, 8}, {2, 2, 135, 8}, 9, {}, true},
      {{2, 4, 13, 33}, {2, 2, 20, 33}, 130, Shape{2, 1, 13, 20}, false},
      {{3, 2, 1, 4}, {3, 1, 7, 4}, 4, Shape{3, 2, 1, 1}, false},
      {{2, 1, 5, 4}, {2, 1, 3, 4}, 2, Shape{2, 1, 1, 3}, true},
      {{2, 1, 7, 16}, {2, 1, 900, 16}, 17, Shape{2, 1, 1, 900}, false},
      {{2, 1, 2, 4}, {2, 1, 0, 4}, 2, {}, false},
  };
  Rng rng(1);
  for (const Dtype dtype : Members(kFloats)) {
    for (const Heads& each : cases) {
      Shape value = each.key;
      value.back() = each.width;
      std::vector<Values> in;
      for (const Shape& shape : {each.query, each.key, value})
        in.push_back(Values::Random(dtype, shape, rng, -1, 1));
      if (each.mask)
        in.push_back(Values::Random(SizeOf(dtype) == 2 ? dtype : Dtype::kBool, *each.mask, rng));
      SCOPED_TRACE(Describe(in));
      const RawAttrs attrs = {{"is_causal", each.causal}};
      const Values got = runner().Apply("scaled_dot_product_attention", in, attrs);
      const Exact exact = ExactAttention(in, each.causal);
      EXPECT_TRUE(Near(got, exact.result, exact.Within(8)));
      std::vector<Values> turned = in;
      for (int i = 0; i < 3; ++i) turned[i] = Permuted(in[i], {0, 2, 1, 3});
      EXPECT_TRUE(Same(
          runner().Apply("scaled_dot_product_attention", turned, {attrs[0], {"heads_last", true}}),
          Permuted(got, {0, 2, 1, 3})));
      for (Values& input : in) input = RowOf(input, 0, 1);
      EXPECT_TRUE(
          Same(runner().Apply("scaled_dot_product_attention", in, attrs), RowOf(got, 0, 1)));
    }
  }
}

TEST_P(Sequences, AQueryWithoutWeightsGivesZeroOrNanAsAsked) {
  const Values ones = Values::Of(Dtype::kF32, {1, 3, 1}, {1, 1, 1});
  const Values values = Values::Of(Dtype::kF32, {1, 3, 1}, {2, 4, 8});
  const Values mask =
      Values::Of(Dtype::kF32, {3, 3}, {0, 0, -kInf, -kInf, -kInf, -kInf, 0, kNan, 0});
  for (const auto& [when, unseen, undefined] :
       {std::tuple<const char*, Real, Real>{"unseen", 0, kNan},
        {"never", kNan, kNan},
        {"undefined", 0, 0}}) {
    EXPECT_TRUE(Same(runner().Apply("scaled_dot_product_attention", {ones, ones, values, mask},
                                    {{"zero_weights", when}}),
                     Values::Of(Dtype::kF32, {1, 3, 1}, {3, unseen, undefined})))
        << when;
  }
}

TEST_P(Sequences, AttentionsMemoryIsLinearInTheLength) {
  const auto bytes_for = [this](int64_t length) {
    BatchBuilder builder;
    builder.Input("x", Tensor{{Dtype::kF32, {1, 1, length, 64}}})
        .Op("scaled_dot_product_attention", {"x", "x", "x"}, {"y"});
    const Plan plan = runner().MakePlan(builder.batch).value();
    return on_gpu() ? plan.gpus[0].peak_bytes : plan.peak_bytes;
  };
  EXPECT_LE(bytes_for(9600), 11 * bytes_for(960));
}

TEST_P(Sequences, EachCellMeetsItsBoundAndGivesARowItsOwnBits) {
  Rng rng(2);
  for (const Dtype dtype : {Dtype::kF32, Dtype::kF64, Dtype::kF16}) {
    for (size_t i = 0; i < RecurrentShape::kCellNames.size(); ++i) {
      const auto cell = static_cast<RecurrentShape::Cell>(i);
      const int64_t width = i % 2 == 0 ? 37 : 130;
      const int64_t gates = std::array{4, 3, 3, 1, 1}[i] * width;
      const std::vector<Values> in = {
          Values::Random(dtype, {5, 8, gates}, rng, -1, 1),
          Values::Random(dtype, {gates, width}, rng, -0.1, 0.1),
          Values::Random(dtype, {gates}, rng, -1, 1),
          Values::Random(dtype, {i == 0 ? 2 : 1, 8, width}, rng, -1, 1)};
      SCOPED_TRACE(absl::StrCat(RecurrentShape::kCellNames[i], " ", Describe(in)));
      const RawAttrs attrs = {{"cell", RecurrentShape::kCellNames[i]}, {"reverse", i % 2 == 1}};
      const std::vector<Values> got = runner().TryApply("recurrent", in, attrs).value();
      const std::vector<Values> alone =
          runner()
              .TryApply("recurrent", {RowOf(in[0], 1, 3), in[1], in[2], RowOf(in[3], 1, 3)}, attrs)
              .value();
      const std::array<Exact, 2> exact = ExactRecurrence(in, cell, i % 2 == 1);
      for (const int output : {0, 1}) {
        EXPECT_TRUE(Near(got[output], exact[output].result, exact[output].Within(16)));
        EXPECT_TRUE(Same(alone[output], RowOf(got[output], 1, 3)));
      }
    }
  }
}

}  // namespace
}  // namespace opmux::test

// Convolution and pooling, against plain loops in long double.
#include <cmath>

#include "tests/kernels/ops/exact.h"

namespace opmux::test {
namespace {

struct Sliding {
  Shape x;
  Shape weight;  // For pooling, only its window counts.
  Shape stride;
  Shape padding;
  Shape dilation;
  int64_t groups = 1;
  int64_t spread = 1;
};

// Calls visit(tap, input) for each tap of an output. The input is empty for padding, and a tap
// beyond the padding is left out.
template <class Visit>
void ForEachTap(const Sliding& s, const Shape& output, Visit visit) {
  const size_t n = s.stride.size();
  ForEachIndex(ShapeView(s.weight).last(n), [&](const Shape& tap) {
    Shape input;
    bool inside = true;
    for (size_t i = 0; i < n; ++i) {
      const int64_t at = output[2 + i] * s.stride[i] + tap[i] * s.dilation[i] - s.padding[i];
      if (at > (s.x[2 + i] - 1) * s.spread + s.padding[n + i]) return;
      inside &= at >= 0 && at % s.spread == 0 && at / s.spread < s.x[2 + i];
      input.push_back(at / s.spread);
    }
    visit(tap, inside ? input : Shape());
  });
}

Shape Prefixed(int64_t a, int64_t b, Shape rest) {
  rest.insert(rest.begin(), {a, b});
  return rest;
}

RawAttrs WindowAttrs(const Sliding& s) {
  return {{"stride", List(s.stride)}, {"padding", List(s.padding)}, {"dilation", List(s.dilation)}};
}

OPMUX_ON_EVERY_TARGET(Windows, KernelTest);

TEST_P(Windows, ConvolutionMeetsItsBoundAndGivesAnImageItsOwnBits) {
  const std::vector<std::pair<Sliding, Shape>> cases = {
      {{{2, 3, 19}, {5, 3, 4}, {2}, {1, 3}, {2}}, {2, 5, 9}},
      {{{3, 31, 15, 14}, {14, 31, 3, 3}, {1, 1}, {1, 1, 1, 1}, {1, 1}}, {3, 14, 15, 14}},
      {{{2, 6, 25, 23}, {12, 1, 5, 3}, {1, 1}, {2, 0, 2, 3}, {1, 1}, 6}, {2, 12, 25, 24}},
      {{{2, 300, 3, 5}, {140, 300, 1, 1}, {1, 1}, {0, 0, 0, 0}, {1, 1}}, {2, 140, 3, 5}},
      {{{2, 4, 5, 6, 7}, {6, 2, 2, 3, 2}, {2, 1, 3}, {0, 1, 2, 1, 0, 0}, {1, 2, 1}, 2},
       {2, 6, 3, 3, 3}},
      {{{2, 4, 5, 4}, {3, 4, 3, 2}, {1, 1}, {2, -1, 3, 1}, {1, 1}, 1, 3}, {2, 3, 16, 9}},
      {{{2, 0, 4}, {2, 0, 2}, {1}, {0, 0}, {1}}, {2, 2, 3}},
  };
  Rng rng(1);
  for (const Dtype dtype : Members(kFloats)) {
    for (const auto& [each, shape] : cases) {
      const Sliding& s = each;
      const std::vector<Values> in = {Values::Random(dtype, s.x, rng),
                                      Values::Random(dtype, s.weight, rng),
                                      Values::Random(dtype, {s.weight[0]}, rng)};
      SCOPED_TRACE(Describe(in));
      Exact exact = {{dtype, shape}};
      ForEachIndex(shape, [&](const Shape& out) {
        Real sum = in[2].values[out[1]];
        Real scale = std::abs(sum);
        const int64_t first = out[1] / (s.weight[0] / s.groups) * s.weight[1];
        ForEachTap(s, out, [&](const Shape& tap, const Shape& at) {
          for (int64_t c = 0; c < s.weight[1] && !at.empty(); ++c) {
            const Real term =
                in[0].At(Prefixed(out[0], first + c, at)) * in[1].At(Prefixed(out[1], c, tap));
            sum += term;
            scale += std::abs(term);
          }
        });
        exact.Add(sum, scale);
      });
      RawAttrs attrs = WindowAttrs(s);
      attrs.push_back({"groups", static_cast<double>(s.groups)});
      attrs.push_back({"input_dilation", static_cast<double>(s.spread)});
      const Values got = runner().Apply("convolution", in, attrs);
      EXPECT_TRUE(Near(got, exact.result, exact.Within(4)));
      EXPECT_TRUE(Same(runner().Apply("convolution", {RowOf(in[0], 0, 1), in[1], in[2]}, attrs),
                       RowOf(got, 0, 1)));
    }
  }
}

TEST_P(Windows, PoolingTakesTheLargestOrTheMean) {
  struct Pooling {
    Sliding window;
    bool ceil_mode;
    Shape shape;
  };
  const std::vector<Pooling> cases = {
      {{{2, 3, 70}, {3}, {2}, {1, 1}, {1}}, false, {2, 3, 35}},
      {{{1, 2, 47, 50}, {3, 3}, {2, 2}, {1, 0, 1, 0}, {1, 1}}, true, {1, 2, 24, 25}},
      {{{1, 2, 12, 13}, {2, 3}, {1, 1}, {0, 0, 0, 0}, {2, 1}}, false, {1, 2, 10, 11}},
      {{{2, 1, 6, 7, 9}, {3, 4, 4}, {2, 3, 2}, {1, 2, 0, 0, 1, 2}, {1, 1, 2}},
       true,
       {2, 1, 3, 3, 3}},
  };
  Rng rng(2);
  for (const Dtype dtype : {Dtype::kF32, Dtype::kF64, Dtype::kBF16, Dtype::kI8, Dtype::kI64}) {
    for (const Pooling& each : cases) {
      const Sliding& s = each.window;
      Values x = Values::Random(dtype, s.x, rng, -100, 100);
      if (kFloats.contains(dtype)) x.values[4] = kNan;
      SCOPED_TRACE(Describe({x}));
      Values largest = {dtype, each.shape};
      Values indices = {Dtype::kI64, each.shape};
      std::array<Exact, 2> means = {{{largest}, {largest}}};
      ForEachIndex(each.shape, [&](const Shape& out) {
        Real best = -kInf;
        Real place = -1;
        Real sum = 0;
        std::array<Real, 2> counts = {};
        ForEachTap(s, out, [&](const Shape& /*tap*/, const Shape& at) {
          ++counts[1];
          if (at.empty()) return;
          ++counts[0];
          const Real value = x.At(Prefixed(out[0], out[1], at));
          sum += value;
          if (!(value > best) && !std::isnan(value)) return;
          best = value;
          place = 0;
          for (size_t i = 0; i < at.size(); ++i) place = place * s.x[2 + i] + at[i];
        });
        largest.values.push_back(best);
        indices.values.push_back(place);
        for (const int padded : {0, 1}) means[padded].Add(sum / counts[padded], 100);
      });
      RawAttrs attrs = WindowAttrs(s);
      attrs.push_back({"kernel_size", List(s.weight)});
      attrs.push_back({"ceil_mode", each.ceil_mode});
      EXPECT_TRUE(Same(runner().Apply("max_pool", {x}, attrs), largest));
      EXPECT_TRUE(Same(runner().Apply("max_pool_indices", {x}, attrs), indices));
      attrs.push_back({"count_include_pad"});
      for (int padded = 0; padded < 2 && kFloats.contains(dtype); ++padded) {
        attrs.back().value = padded == 1;
        EXPECT_TRUE(Near(runner().Apply("avg_pool", {x}, attrs), means[padded].result,
                         means[padded].Within(4)));
      }
    }
  }
}

TEST_P(Windows, AdaptiveWindowsOverlapWhereSizesDoNotDivide) {
  const Values x = Values::Of(Dtype::kF32, {1, 5}, {1, 7, 4, 1, 3});
  const RawAttrs three = {{"output_size", 3.0}};
  EXPECT_TRUE(
      Same(runner().Apply("avg_pool", {x}, three), Values::Of(Dtype::kF32, {1, 3}, {4, 4, 2})));
  EXPECT_TRUE(
      Same(runner().Apply("max_pool", {x}, three), Values::Of(Dtype::kF32, {1, 3}, {7, 7, 3})));
  EXPECT_TRUE(Same(runner().Apply("max_pool_indices", {x}, three),
                   Values::Of(Dtype::kI64, {1, 3}, {1, 1, 4})));
}

}  // namespace
}  // namespace opmux::test

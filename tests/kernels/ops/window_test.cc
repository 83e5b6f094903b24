// Convolution and pooling, against plain loops in long double.
#include <cmath>
#include <numeric>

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

RawAttrs ConvolutionAttrs(const Sliding& s) {
  RawAttrs attrs = WindowAttrs(s);
  attrs.push_back({"groups", static_cast<double>(s.groups)});
  if (s.spread > 1) attrs.push_back({"input_dilation", static_cast<double>(s.spread)});
  return attrs;
}

Exact ExactConvolution(const Sliding& s, const std::vector<Values>& in, const Shape& shape) {
  Exact exact = {{in[0].dtype, shape}};
  ForEachIndex(shape, [&](const Shape& out) {
    Real sum = in.size() == 3 ? in[2].values[out[1]] : 0;
    Real scale = std::abs(sum);
    const int64_t first = out[1] / (s.weight[0] / s.groups) * s.weight[1];
    ForEachTap(s, out, [&](const Shape& tap, const Shape& at) {
      for (int64_t c = 0; c < s.weight[1] && !at.empty(); ++c) {
        const Real term =
            in[0].At(Prefixed(out[0], first + c, at)) * in[1].At(Prefixed(out[1], c, tap));
        sum += term;
        if (std::isfinite(term)) scale += std::abs(term);
      }
    });
    exact.Add(sum, scale);
  });
  return exact;
}

// With `last`, dimension 1 goes last. Otherwise it comes back.
Values Turned(const Values& x, bool last) {
  Shape order(x.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, last ? order.begin() + 2 : order.end() - 1, order.end());
  return Permuted(x, order);
}

// A seeded mix of plain, grouped and depthwise layers, and of those that suit Winograd.
Sliding RandomLayer(int round, Rng& rng) {
  const auto from = [&rng](int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(rng);
  };
  const int kind = round % 4;
  const int64_t channels = from(1, round % 3 == 0 ? 70 : 20);
  const int64_t filters = from(1, round % 5 == 0 ? 90 : 20);
  if (kind == 3) {
    return {{2, channels, from(3, 14), from(3, 14)},
            {filters, channels, 3, 3},
            {1, 1},
            {from(0, 2), from(0, 2), from(0, 2), from(0, 2)},
            {1, 1}};
  }
  Sliding s = {{2, channels}, {filters, channels}};
  if (kind == 1) s = {{2, 3 * channels}, {3 * filters, channels}, {}, {}, {}, 3};
  if (kind == 2) s = {{2, channels}, {channels, 1}, {}, {}, {}, channels};
  const int64_t dims = std::array{2, 2, 1, 2, 3}[from(0, 4)];
  const int64_t most = dims == 3 ? 2 : kind == 2 ? 7 : 3;
  for (int64_t dim = 0; dim < dims; ++dim) {
    s.weight.push_back(from(1, most));
    s.stride.push_back(from(1, 2));
    s.dilation.push_back(from(0, 3) == 0 ? 2 : 1);
    s.x.push_back((s.weight.back() - 1) * s.dilation.back() + from(1, 3 * most));
    s.padding.insert(s.padding.end(), {from(0, most - 1), from(0, most - 1)});
  }
  if (round % 7 == 0 && dims < 3) s.spread = 2;
  return s;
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
      const Exact exact = ExactConvolution(s, in, shape);
      const RawAttrs attrs = ConvolutionAttrs(s);
      const Values got = runner().Apply("convolution", in, attrs);
      EXPECT_TRUE(Near(got, exact.result, exact.Within(4)));
      EXPECT_TRUE(Same(runner().Apply("convolution", {RowOf(in[0], 0, 1), in[1], in[2]}, attrs),
                       RowOf(got, 0, 1)));
    }
  }
}

TEST_P(Windows, ChannelsLastMeetsTheSameBoundAlsoBesideInfinities) {
  Rng rng(3);
  for (int round = 0; round < 80; ++round) {
    const Sliding s = RandomLayer(round, rng);
    std::vector<Values> in = {Values::Random(Dtype::kF32, s.x, rng),
                              Values::Random(Dtype::kF32, s.weight, rng)};
    if (round % 3 > 0) in.push_back(Values::Random(Dtype::kF32, {s.weight[0]}, rng));
    if (round >= 60) in[0].values[rng() % in[0].values.size()] = round % 8 < 4 ? kInf : kNan;
    SCOPED_TRACE(absl::StrCat("round ", round, ": ", Describe(in)));
    RawAttrs attrs = ConvolutionAttrs(s);
    const Exact exact = ExactConvolution(s, in, runner().Apply("convolution", in, attrs).shape);
    attrs.push_back({"channels_last", true});
    attrs.push_back({"winograd", round % 4 == 3});
    in[0] = Turned(in[0], /*last=*/true);
    const Values got = runner().Apply("convolution", in, attrs);
    EXPECT_TRUE(Near(Turned(got, /*last=*/false), exact.result, exact.Within(4)));
    in[0] = RowOf(in[0], 0, 1);
    EXPECT_TRUE(Same(runner().Apply("convolution", in, attrs), RowOf(got, 0, 1)));
  }
}

TEST_P(Windows, PoolingThatKeepsTheLastDimensionEqualsPoolingOfPlanes) {
  Rng rng(4);
  for (int64_t channels = 1; channels < 80; channels += 13) {
    Values x = Values::Random(Dtype::kF32, {2, channels, 9, 12}, rng);
    x.values[30] = kNan;
    for (const char* op : {"max_pool", "avg_pool"}) {
      const bool ceil_mode = channels % 2 == 0;
      const Values planes = runner().Apply(op, {x},
                                           {{"kernel_size", List({3, 2})},
                                            {"stride", List({2, 3})},
                                            {"padding", List({1, 1, 1, 0})},
                                            {"ceil_mode", ceil_mode}});
      const RawAttrs attrs = {{"kernel_size", List({3, 2, 1})},
                              {"stride", List({2, 3, 1})},
                              {"padding", List({1, 1, 0, 1, 0, 0})},
                              {"ceil_mode", ceil_mode}};
      const Values pixels = runner().Apply(op, {Turned(x, /*last=*/true)}, attrs);
      const Real allowed = op[0] == 'm' ? 0 : 16 * Epsilon(Dtype::kF32);
      EXPECT_TRUE(Near(Turned(pixels, /*last=*/false), planes, [=](size_t) { return allowed; }))
          << op << channels;
      const Values alone = runner().Apply(op, {Turned(RowOf(x, 1, 0), /*last=*/true)}, attrs);
      EXPECT_TRUE(Same(alone, RowOf(pixels, 3, 0))) << op << channels;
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

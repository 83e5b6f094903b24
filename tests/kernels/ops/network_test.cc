// The norms, matrix products and interpolation, against plain loops in long double.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/kernels/ops/exact.h"

namespace opmux::test {
namespace {

Exact Normalize(const std::vector<Values>& in, bool centre, Real eps) {
  const Values& x = in[0];
  Exact exact = {{x.dtype, x.shape}};
  const int64_t n = x.shape.back();
  for (auto row = x.values.begin(); row != x.values.end(); row += n) {
    std::vector<Real> d(row, row + n);
    for (int pass = 0; pass < 2 && centre; ++pass) {
      const Real mean = std::reduce(d.begin(), d.end()) / n;
      for (Real& value : d) value -= mean;
    }
    const Real root =
        std::sqrt(std::inner_product(d.begin(), d.end(), d.begin(), Real{0}) / n + eps);
    for (int64_t i = 0; i < n; ++i) {
      const Real weight = in.size() > 1 ? in[1].values[i] : 1;
      const Real bias = in.size() > 2 ? in[2].values[i] : 0;
      exact.Add(d[i] / root * weight + bias,
                (1 + std::abs(d[i] / root)) * std::abs(weight) + std::abs(bias));
    }
  }
  return exact;
}

// A vector's only dimension is the inner one.
Real Entry(const Values& matrix, Shape batch, int64_t row, int64_t column, bool transpose,
           int64_t inner) {
  if (matrix.shape.size() == 1) return matrix.values[inner];
  batch.insert(batch.end(), {transpose ? column : row, transpose ? row : column});
  return matrix.At(batch);
}

struct Product {
  Shape a;
  Shape b;
  Shape result;
  bool transpose_a = false;
  bool transpose_b = false;
};

Exact Multiply(const std::vector<Values>& in, const Product& product) {
  Exact exact = {{in[0].dtype, product.result}};
  const int64_t k = product.a.rbegin()[product.transpose_a ? 1 : 0];
  ForEachIndex(product.result, [&](Shape batch) {
    const auto take = [&](const Shape& operand) {
      const int64_t index = operand.size() > 1 ? batch.back() : 0;
      if (operand.size() > 1) batch.pop_back();
      return index;
    };
    const int64_t column = take(product.b);
    const int64_t row = take(product.a);
    Real sum = in.size() > 2 ? in[2].values[column] : 0;
    Real scale = std::abs(sum);
    for (int64_t i = 0; i < k; ++i) {
      const Real term = Entry(in[0], batch, row, i, product.transpose_a, i) *
                        Entry(in[1], batch, i, column, product.transpose_b, i);
      sum += term;
      scale += std::abs(term);
    }
    exact.Add(sum, scale);
  });
  return exact;
}

// The weight of each input for one output: a triangle, cut off at the edges.
std::vector<Real> Weights(int64_t in, int64_t out, int64_t index, bool nearest, bool antialias) {
  const Real scale = static_cast<Real>(in) / out;
  std::vector<Real> weights(in);
  for (int64_t i = 0; i < in; ++i) {
    const Real distance = std::abs(i + 0.5L - (index + 0.5L) * scale);
    weights[i] = nearest ? (i == index * in / out ? 1 : 0)
                         : std::max<Real>(0, 1 - distance / (antialias && scale > 1 ? scale : 1));
  }
  const Real total = std::reduce(weights.begin(), weights.end());
  for (Real& weight : weights) weight /= total;
  return weights;
}

OPMUX_ON_EVERY_TARGET(Network, KernelTest);

TEST_P(Network, NormsAtEveryLengthMeanAndScale) {
  std::vector<Shape> shapes = {{0, 20}, {65536}, {65537}, {3, 200, 96}};
  for (int64_t length = 0; length <= 70; ++length) shapes.push_back({3, length});
  Rng rng(1);
  for (const Shape& shape : shapes) {
    for (const Dtype dtype : Members(kFloats)) {
      // The last two would overflow and underflow f32 when squared.
      for (const auto& [mean, spread, eps] :
           {std::tuple{0.0, 3.0, 1e-5}, {1449.5, 0.5, 1e-5}, {0, 1e30, 1e-5}, {0, 1e-25, 0}}) {
        if (dtype == Dtype::kF16 && spread != 3 && spread != 0.5) continue;
        if (Elements(shape) > 1000 && mean == 0 && spread != 3) continue;
        std::vector<Values> in = {Values::Random(dtype, shape, rng, mean - spread, mean + spread)};
        for (size_t extra = rng() % 3; extra > 0; --extra) {
          in.push_back(Values::Random(dtype, {shape.back()}, rng));
        }
        for (const bool centre : {true, false}) {
          if (!centre && in.size() == 3) in.pop_back();
          const Exact exact = Normalize(in, centre, eps);
          EXPECT_TRUE(Near(runner().Apply(centre ? "layer_norm" : "rms_norm", in, {{"eps", eps}}),
                           exact.result, exact.Within(4)))
              << Describe(in) << centre << " " << mean << " " << spread;
        }
      }
    }
  }
}

TEST_P(Network, NormsWhoseSquaresOverflowF64GiveNanNotZeros) {
  for (const size_t length : {3, 20}) {
    Values x = Values::Vector(Dtype::kF64, std::vector<Real>(length, 1e200));
    x.values[1] = -x.values[1];
    for (const char* op : {"layer_norm", "rms_norm"}) {
      EXPECT_TRUE(
          Same(runner().Apply(op, {x}), Values::Vector(x.dtype, std::vector(length, kNan))));
    }
  }
}

TEST_P(Network, MatmulOfEveryRankBatchAndTranspose) {
  std::vector<Product> products = {{{5}, {5}, {}},
                                   {{5}, {5, 3}, {3}},
                                   {{4, 5}, {5}, {4}},
                                   {{5}, {2, 5, 3}, {2, 3}},
                                   {{2, 4, 5}, {5}, {2, 4}},
                                   {{2, 3, 4, 5}, {5, 6}, {2, 3, 4, 6}},
                                   {{2, 1, 4, 5}, {3, 5, 6}, {2, 3, 4, 6}},
                                   {{4, 5}, {1, 1, 5, 6}, {1, 1, 4, 6}},
                                   {{3, 5, 4}, {5, 6}, {3, 4, 6}, true},
                                   {{3, 4, 5}, {3, 6, 5}, {3, 4, 6}, false, true},
                                   {{3, 2, 0}, {3, 0, 3}, {3, 2, 3}},
                                   {{0, 4}, {4, 3}, {0, 3}},
                                   {{0, 2, 4}, {4, 3}, {0, 2, 3}},
                                   {{1, 5000}, {5000, 2}, {1, 2}},
                                   {{2100, 2}, {2, 3}, {2100, 3}},
                                   {{130, 70}, {150, 130}, {70, 150}, true, true},
                                   {{150, 90}, {90, 70}, {150, 70}},
                                   {{33, 270}, {270, 256}, {33, 256}},
                                   {{32, 512}, {70, 512}, {32, 70}, false, true}};
  for (int64_t k = 0; k <= 70; ++k) products.push_back({{3, k}, {k, 70 - k}, {3, 70 - k}});
  Rng rng(2);
  for (const Product& product : products) {
    for (const Dtype dtype : Members(kFloats)) {
      const std::vector in = {Values::Random(dtype, product.a, rng),
                              Values::Random(dtype, product.b, rng)};
      const Exact exact = Multiply(in, product);
      const RawAttrs attrs = {{"transpose_a", product.transpose_a},
                              {"transpose_b", product.transpose_b}};
      EXPECT_TRUE(Near(runner().Apply("matmul", in, attrs), exact.result, exact.Within(4)))
          << Describe(in);
    }
  }
}

TEST_P(Network, ALongProductWithAVectorDoesNotStall) {
  constexpr int64_t kLong = 100000;
  const auto tenths = [](const Shape& shape) {
    return Values::Of(Dtype::kF32, shape, std::vector<Real>(Elements(shape), 0.1));
  };
  for (const Product& product :
       std::vector<Product>{{{kLong}, {kLong}, {}},
                            {{kLong}, {kLong, 3}, {3}},
                            {{3, kLong}, {kLong}, {3}},
                            {{kLong, 3}, {kLong}, {3}, true},
                            {{kLong, 1}, {2, kLong}, {1, 2}, true, true}}) {
    const std::vector in = {tenths(product.a), tenths(product.b)};
    const Exact exact = Multiply(in, product);
    const RawAttrs attrs = {{"transpose_a", product.transpose_a},
                            {"transpose_b", product.transpose_b}};
    EXPECT_TRUE(Near(runner().Apply("matmul", in, attrs), exact.result, exact.Within(32)))
        << Describe(in);
  }
}

TEST_P(Network, LinearWithAndWithoutBias) {
  Rng rng(3);
  for (const Product& product :
       std::vector<Product>{{{5}, {3, 5}, {3}, false, true},
                            {{1500}, {3, 1500}, {3}, false, true},
                            {{2, 4, 0}, {3, 0}, {2, 4, 3}, false, true},
                            {{2, 40, 100}, {150, 100}, {2, 40, 150}, false, true}}) {
    for (const Dtype dtype : Members(kFloats)) {
      std::vector in = {Values::Random(dtype, product.a, rng),
                        Values::Random(dtype, product.b, rng),
                        Values::Random(dtype, {product.b[0]}, rng)};
      for (; in.size() >= 2; in.pop_back()) {
        const Exact exact = Multiply(in, product);
        EXPECT_TRUE(Near(runner().Apply("linear", in), exact.result, exact.Within(4)))
            << Describe(in);
      }
    }
  }
}

TEST_P(Network, LinearAtEveryEdgeOfABlock) {
  Rng rng(5);
  for (int64_t n = 7; n <= 135; ++n) {
    const int64_t m = 11 + n % 8;
    const int64_t k = n % 10 == 0 ? 250 + n : 1 + n % 37;
    const std::vector in = {Values::Random(Dtype::kF32, {m, k}, rng),
                            Values::Random(Dtype::kF32, {n, k}, rng),
                            Values::Random(Dtype::kF32, {n}, rng)};
    const Exact exact = Multiply(in, {{m, k}, {n, k}, {m, n}, false, true});
    EXPECT_TRUE(Near(runner().Apply("linear", in), exact.result, exact.Within(4))) << Describe(in);
  }
}

TEST_P(Network, MatmulPassesNanOnEvenBesideZeros) {
  for (const Dtype dtype : Members(kFloats)) {
    const Values a = Values::Of(dtype, {2, 2}, {0, 0, kInf, 1});
    const Values b = Values::Of(dtype, {2, 2}, {kNan, 1, 1, 1});
    EXPECT_TRUE(
        Same(runner().Apply("matmul", {a, b}), Values::Of(dtype, {2, 2}, {kNan, 0, kNan, kInf})));
  }
}

TEST_P(Network, InterpolateUpAndDown) {
  const std::vector<std::pair<Shape, Shape>> cases = {
      {{1, 1}, {3, 2}},         {{4, 6}, {4, 6}},   {{2, 5, 7}, {11, 19}},
      {{2, 3, 21, 40}, {8, 9}}, {{9, 33}, {1, 1}},  {{0, 4, 4}, {2, 2}},
      {{3, 3}, {0, 2}},         {{2, 30}, {7, 17}}, {{40, 8, 12}, {16, 48}}};
  Rng rng(4);
  for (const auto& [shape, size] : cases) {
    for (const auto& [nearest, antialias] :
         {std::pair{true, false}, {false, false}, {false, true}}) {
      for (const Dtype dtype : Members(kFloats)) {
        const Values x = Values::Random(dtype, shape, rng);
        const size_t last = shape.size() - 1;
        Exact exact = {{dtype, shape}};
        std::ranges::copy(size, exact.result.shape.end() - 2);
        ForEachIndex(exact.result.shape, [&](Shape index) {
          const auto down = Weights(shape[last - 1], size[0], index[last - 1], nearest, antialias);
          const auto across = Weights(shape[last], size[1], index[last], nearest, antialias);
          Real sum = 0;
          for (int64_t& row = index[last - 1] = 0; row < shape[last - 1]; ++row) {
            for (int64_t& column = index[last] = 0; down[row] > 0 && column < shape[last];
                 ++column) {
              sum += down[row] * across[column] * x.At(index);
            }
          }
          exact.Add(sum, nearest ? 0 : 4);
        });
        const RawAttrs attrs = {{"size", List(size)},
                                {"mode", nearest ? "nearest" : "bilinear"},
                                {"antialias", antialias}};
        EXPECT_TRUE(Near(runner().Apply("interpolate", {x}, attrs), exact.result, exact.Within(8)))
            << Describe({x}) << nearest << antialias;
      }
    }
  }
}

}  // namespace
}  // namespace opmux::test

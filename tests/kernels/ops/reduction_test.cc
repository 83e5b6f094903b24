// Reductions and the ops along one dimension, against plain loops in long double.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/kernels/ops/kernel_test.h"

namespace opmux::test {
namespace {

using Row = std::vector<Real>;

// The elements that make each result, with the results in row-major order.
std::vector<Row> Groups(const Values& x, DimSet dims) {
  int64_t results = 1;
  for (size_t dim = 0; dim < x.shape.size(); ++dim) results *= dims[dim] ? 1 : x.shape[dim];
  std::vector<Row> groups(results);
  size_t next = 0;
  ForEachIndex(x.shape, [&](const Shape& index) {
    int64_t group = 0;
    for (size_t dim = 0; dim < index.size(); ++dim) {
      if (!dims[dim]) group = group * x.shape[dim] + index[dim];
    }
    groups[group].push_back(x.values[next++]);
  });
  return groups;
}

// The reverse, for rows along one dimension.
Values Ungroup(const std::vector<Row>& rows, Dtype dtype, const Shape& shape, int dim) {
  const Axis axis(shape, dim);
  Values result = {dtype, shape};
  ForEachIndex({axis.outer, axis.size, axis.inner}, [&](const Shape& i) {
    result.values.push_back(rows[i[0] * axis.inner + i[2]][i[1]]);
  });
  return result;
}

Real Sum(const Row& row, const std::function<Real(Real)>& map = std::identity()) {
  Real sum = 0;
  for (const Real value : row) sum += map(value);
  return sum;
}

Real Count(const Row& row) { return static_cast<Real>(row.size()); }
Real Abs(Real x) { return std::abs(x); }
bool Above(Real a, Real b) { return a > b || (std::isnan(a) && !std::isnan(b)); }

// The first NaN, or else the first extreme of sign * x.
size_t Best(const Row& row, int sign) {
  return std::ranges::max_element(row,
                                  [sign](Real a, Real b) { return Above(sign * b, sign * a); }) -
         row.begin();
}

Real Variance(const Row& row, Real correction) {
  const Real first = row.empty() ? 0 : row[0];
  const Real mean = Sum(row, [&](Real x) { return x - first; }) / Count(row);
  return Sum(row, [&](Real x) { return (x - first - mean) * (x - first - mean); }) /
         std::max<Real>(Count(row) - correction, 0);
}

Real LogSumExp(const Row& row) {
  const Real top = row.empty() ? 0 : row[Best(row, 1)];
  if (!std::isfinite(top)) return top;
  return std::log(Sum(row, [top](Real x) { return std::exp(x - top); })) + top;
}

Real ProductOf(const Row& row, Dtype dtype) {
  if (kFloats.contains(dtype))
    return std::reduce(row.begin(), row.end(), Real{1}, std::multiplies());
  uint64_t product = 1;
  for (const Real value : row) product *= static_cast<int64_t>(value);
  return static_cast<Real>(static_cast<int64_t>(product));
}

struct Reduction {
  const char* op;
  RawAttrs attrs;
  Real (*exact)(const Row& row, Dtype dtype);
  bool needs_elements = false;
};

#define R(...) [](const Row& row, [[maybe_unused]] Dtype dtype) -> Real { return __VA_ARGS__; }
const std::vector<Reduction> kReductions = {
    {"sum", {}, R(Sum(row))},
    {"mean", {}, R(Sum(row) / Count(row))},
    {"prod", {}, ProductOf},
    {"amax", {}, R(row[Best(row, 1)]), true},
    {"amin", {}, R(row[Best(row, -1)]), true},
    {"argmax", {}, R(Best(row, 1)), true},
    {"argmin", {}, R(Best(row, -1)), true},
    {"all", {}, R(Sum(row) == Count(row))},
    {"any", {}, R(Sum(row) > 0)},
    {"logsumexp", {}, R(LogSumExp(row))},
    {"var", {}, R(Variance(row, 1))},
    {"std", {{"correction", 0.0}}, R(std::sqrt(Variance(row, 0)))},
    {"norm", {}, R(std::sqrt(Sum(row, [](Real x) { return x * x; })))},
    {"norm", {{"p", 1.0}}, R(Sum(row, Abs))},
    {"norm", {{"p", 0.0}}, R(Count(row) - std::ranges::count(row, 0))},
    {"norm", {{"p", 3.0}}, R(std::cbrt(Sum(row, [](Real x) { return Abs(x * x * x); })))},
    {"norm",
     {{"p", "inf"}},
     R(Abs(row[Best(row, Abs(row[Best(row, 1)]) > -row[Best(row, -1)] ? 1 : -1)])),
     true},
};

struct Case {
  Shape shape;
  Shape dims;  // Empty for all.
};

class ReductionBase : public KernelTest {
 protected:
  void Check(const Reduction& reduction, const Values& x, const Shape& dim_list) {
    const std::string op = reduction.op;
    const bool search = op.starts_with("arg");
    if (search && dim_list.size() > 1) return;
    const DimSet dims = dim_list.empty() ? DimSet().set() : *ResolveDims(dim_list, x.shape.size());
    const bool keepdim = x.values.size() % 2 == 1;
    RawAttrs attrs = reduction.attrs;
    attrs.push_back({"keepdim", keepdim});
    if (!dim_list.empty()) {
      attrs.push_back(search ? RawAttr{"dim", List(dim_list)[0]} : RawAttr{"dim", List(dim_list)});
    }
    const bool widens = search || ((op == "sum" || op == "prod") && !kFloats.contains(x.dtype));
    Values exact = {widens ? Dtype::kI64 : x.dtype};
    bool over_nothing = false;
    for (size_t dim = 0; dim < x.shape.size(); ++dim) {
      if (!dims[dim] || keepdim) exact.shape.push_back(dims[dim] ? 1 : x.shape[dim]);
      over_nothing |= dims[dim] && x.shape[dim] == 0;
    }
    SCOPED_TRACE(op + " " + Describe({x}) + "over " + ToString(dim_list));
    if (over_nothing && reduction.needs_elements) {
      EXPECT_TRUE(IsInvalid(runner().TryApply(op, {x}, attrs), "is empty"));
      return;
    }
    const std::vector<Row> groups = Groups(x, dims);
    for (const Row& row : groups) exact.values.push_back(reduction.exact(row, x.dtype));
    const auto allowed = [&](size_t i) -> Real {
      if (!kFloats.contains(exact.dtype) || reduction.needs_elements) return 0;
      const Row& row = groups[i];
      Real scale = Abs(exact.values[i]);
      if (op == "sum" || op == "mean") scale = Sum(row, Abs) / (op == "mean" ? Count(row) : 1);
      if (op == "logsumexp") scale += 1;
      const Real steps =
          op == "prod" && x.dtype == Dtype::kF64 ? Count(row) : 16 + std::log2(Count(row));
      return steps * Epsilon(ComputeDtype(x.dtype)) * scale + Ulp(x.dtype, exact.values[i]) / 2;
    };
    EXPECT_TRUE(Near(runner().Apply(op, {x}, attrs), exact, allowed));
  }

  void CheckAll(const std::vector<Case>& cases, DtypeSet dtypes) {
    Rng rng(1);
    for (const auto& [shape, dims] : cases) {
      for (const Dtype dtype : Members(dtypes)) {
        const Values x = Values::Random(dtype, shape, rng, -40, 60);
        const Values near_one = Values::Random(dtype, shape, rng, 0.97, 1.03);
        for (const Reduction& reduction : kReductions) {
          if (!runner().Def(reduction.op).dtypes.contains(dtype)) continue;
          const bool product = reduction.exact == ProductOf && kFloats.contains(dtype);
          Check(reduction, product ? near_one : x, dims);
        }
      }
    }
  }

  static std::vector<std::pair<Shape, int>> Lines() {
    std::vector<std::pair<Shape, int>> lines = {{{}, 0},        {{0, 5}, 1},     {{4, 0}, 0},
                                                {{3, 9, 5}, 1}, {{40, 15}, 0},   {{40, 16}, 0},
                                                {{3, 1030}, 0}, {{900, 3}, 1},   {{2, 65536}, 1},
                                                {{65537}, 0},   {{2100, 33}, 1}, {{2, 700, 2}, 1}};
    for (int64_t length = 0; length <= 70; ++length) lines.push_back({{2, length}, 1});
    return lines;
  }
};

OPMUX_ON_EVERY_TARGET(Reductions, ReductionBase);

TEST_P(Reductions, EveryOpAndDtypeOverEveryKindOfDimension) {
  std::vector<Case> cases = {{{}, {}},
                             {{}, {0}},
                             {{0, 3}, {0}},
                             {{0, 3}, {1}},
                             {{0, 0}, {1}},
                             {{3, 4, 5}, {}},
                             {{3, 1, 5}, {1}},
                             {{3, 4, 5}, {0, 2}},
                             {{3, 4, 20}, {-2}},
                             {{17, 15}, {0}},
                             {{17, 16}, {0}},
                             {{15, 3}, {0}},
                             {{5, 40, 2}, {1}},
                             {{4, 3, 6, 17}, {0, 2}},
                             {{2, 3, 2, 3, 2, 3, 2, 3}, {0, 3, 5, 7}}};
  for (int64_t length = 0; length <= 70; ++length) cases.push_back({{2, length}, {1}});
  CheckAll(cases, kAnyDtype);
}

TEST_P(Reductions, OnBothSidesOfEachBlockAndTileSize) {
  CheckAll({{{1025}, {}},
            {{2, 8192}, {1}},
            {{8193}, {0}},
            {{32768}, {}},
            {{2, 32769}, {1}},
            {{129, 300}, {0}},
            {{3, 2049}, {0}},
            {{2049, 17}, {0}},
            {{9000, 2}, {0}},
            {{12000, 3}, {1}},
            {{6, 7, 1100}, {0, 2}}},
           {Dtype::kF32, Dtype::kF64, Dtype::kBF16, Dtype::kI16});
}

TEST_P(Reductions, NanAndInfinityAtEveryPosition) {
  Rng rng(2);
  for (const Dtype dtype : {Dtype::kF32, Dtype::kF64, Dtype::kF16}) {
    for (int64_t length = 1; length <= 70; ++length) {
      for (const Real special : {kNan, kInf, -kInf}) {
        Values x = Values::Random(dtype, {length, length}, rng, 0.5, 1.5);
        for (int64_t i = 0; i < length; ++i) x.values[i * length + i] = special;
        for (const Reduction& reduction : kReductions) {
          const bool quick =
              reduction.attrs.empty() && (dtype == Dtype::kF32 || reduction.needs_elements);
          if (!quick || !runner().Def(reduction.op).dtypes.contains(dtype)) continue;
          Check(reduction, x, {length % 3 == 0 && !std::isnan(special) ? 0 : 1});
          if (std::isnan(special) && reduction.needs_elements) Check(reduction, x, {0});
        }
      }
    }
  }
}

TEST_P(Reductions, VarianceLosesNothingToALargeMean) {
  Rng rng(3);
  const Reduction& var = *std::ranges::find(kReductions, std::string("var"), &Reduction::op);
  for (const auto& [dtype, mean] :
       {std::pair{Dtype::kF32, 1449.5L}, {Dtype::kF32, 1e6L}, {Dtype::kF64, 1e14L}}) {
    for (const Shape& shape : {Shape{16, 1}, {5000, 1}, {300, 20}}) {
      Check(var, Values::Random(dtype, shape, rng, mean - 0.5, mean + 0.5), {0});
    }
  }
}

TEST_P(Reductions, TheVarianceOfNothingIsNanWhateverTheCorrection) {
  EXPECT_TRUE(
      std::isnan(runner().Apply("var", {{Dtype::kF32, {0}}}, {{"correction", -1.0}}).values[0]));
}

TEST_P(Reductions, Cumsum) {
  Rng rng(4);
  for (const auto& [shape, dim] : Lines()) {
    for (const Dtype dtype : kAllDtypes) {
      const Real reach = dtype == Dtype::kI64 ? 1e18 : 100;
      const Values x = Values::Random(dtype, shape, rng, 0, reach);
      const Dtype result = kFloats.contains(dtype) ? dtype : Dtype::kI64;
      std::vector<Row> rows = Groups(x, DimSet().set(dim));
      for (Row& row : rows) {
        std::partial_sum(row.begin(), row.end(), row.begin(), [&](Real a, Real b) {
          return result == Dtype::kI64 ? RoundTo(result, a + b) : a + b;
        });
      }
      const Values exact = Ungroup(rows, result, shape, dim);
      const Real ulps = dtype == Dtype::kF64 ? 16 + std::log2(x.values.size() + 1) : 0.501;
      EXPECT_TRUE(Near(runner().Apply("cumsum", {x}, {{"dim", dim * 1.0}}), exact, [&](size_t i) {
        return result == Dtype::kI64 ? 0 : ulps * Epsilon(dtype) * exact.values[i];
      })) << Describe({x});
    }
  }
}

TEST_P(Reductions, TopKIsSortedTakesTheFirstOfEqualsAndRanksNanHighest) {
  Rng rng(5);
  for (const auto& [shape, dim] : Lines()) {
    for (const Dtype dtype : Members(kNumbers)) {
      if (Elements(shape) > 5000 && SizeOf(dtype) != 4) continue;
      Values x = Values::Random(dtype, shape, rng, -20, 20);
      for (size_t i = 5; i < x.values.size() && kFloats.contains(dtype); i += 23)
        x.values[i] = kNan;
      const int64_t size = Axis(shape, dim).size;
      for (const int64_t k : {size, std::min<int64_t>(size, 3)}) {
        const bool largest = rng() % 2 == 0;
        std::vector<Row> values = Groups(x, DimSet().set(dim));
        std::vector<Row> indices;
        for (Row& row : values) {
          Row& order = indices.emplace_back(size);
          std::iota(order.begin(), order.end(), 0);
          const auto at = [copy = row](Real i) { return copy[static_cast<size_t>(i)]; };
          std::ranges::sort(order, [&](Real a, Real b) {
            if (!Above(at(a), at(b)) && !Above(at(b), at(a))) return a < b;
            return largest ? Above(at(a), at(b)) : Above(at(b), at(a));
          });
          std::ranges::transform(order, row.begin(), at);
        }
        Shape top = shape;
        if (!top.empty()) top[dim] = k;
        const auto got = runner().TryApply(
            "topk", {x}, {{"k", static_cast<double>(k)}, {"dim", dim * 1.0}, {"largest", largest}});
        ASSERT_TRUE(IsOk(got)) << Describe({x});
        EXPECT_TRUE(Same(got->at(0), Ungroup(values, dtype, top, dim))) << Describe({x});
        EXPECT_TRUE(Same(got->at(1), Ungroup(indices, Dtype::kI64, top, dim))) << Describe({x});
      }
    }
  }
}

TEST_P(Reductions, SoftmaxOfLargeMaskedAndUndefinedRows) {
  Rng rng(6);
  for (const auto& [shape, dim] : Lines()) {
    for (const Dtype dtype : Members(kFloats)) {
      std::vector<Row> rows =
          Groups(Values::Random(dtype, shape, rng, 994, 1000), DimSet().set(dim));
      for (size_t i = 0; i < rows.size() && !rows[i].empty(); ++i) {
        const size_t kind = (i + rows[i].size()) % 9;
        if (kind == 0) std::ranges::fill(rows[i], -kInf);
        if (kind > 5) rows[i][rng() % rows[i].size()] = std::array{-kInf, kInf, kNan}[kind - 6];
      }
      const Values x = Ungroup(rows, dtype, shape, dim);
      for (Row& row : rows) {
        const Real top = row.empty() ? 0 : row[Best(row, 1)];
        const Real sum = Sum(row, [top](Real v) { return std::exp(v - top); });
        for (Real& value : row) value = value - top - std::log(sum);
      }
      Values exact = Ungroup(rows, dtype, shape, dim);
      for (const bool log : {true, false}) {
        const auto allowed = [&](size_t i) {
          return 8 * Epsilon(ComputeDtype(dtype)) * (Abs(exact.values[i]) + (log ? 1 : 0)) +
                 Ulp(dtype, exact.values[i]) / 2;
        };
        EXPECT_TRUE(Near(runner().Apply(log ? "log_softmax" : "softmax", {x}, {{"dim", dim * 1.0}}),
                         exact, allowed))
            << Describe({x}) << log;
        for (Real& value : exact.values) value = std::exp(value);
      }
    }
  }
}

}  // namespace
}  // namespace opmux::test

// What the conformance suite, with one op at a time, does not show of a GPU's results.
#include <cmath>

#include "absl/strings/str_cat.h"
#include "tests/kernels/gpu/watched_driver.h"
#include "tests/kernels/ops/kernel_test.h"
#include "tests/support/random_graph.h"

namespace opmux::test {
namespace {

using enum Dtype;
using absl::StrCat;

OPMUX_ON_TARGETS(GpuResults, KernelTest, kGpuTargets);

TEST_P(GpuResults, RandomGraphsGiveTheSameBitsFusedAndGrouped) {
  Rng rng(7);
  size_t fused = 0;
  for (const int64_t side : {3, 16, 29, 130}) {
    const RandomGraph graph = MakeGraph(runner(), side, 20, rng);
    const Batch& batch = graph.builder.batch;
    for (const Outcome& outcome : runner().RunTogether({&batch, &batch})) {
      ExpectSameBits(outcome, graph);
      for (const Outcome::Step& step : outcome.steps) fused += step.ops.size() - 1;
    }
  }
  EXPECT_GT(fused, 20);
}

TEST_P(GpuResults, MembersOfALaunchKeepTheirOwnShapesScalarsAndFaults) {
  BatchBuilder builder;
  Rng rng(1);
  std::vector<Values> numerators;
  // More rows than one table holds.
  constexpr int kMembers = 14000;
  for (int i = 0; i < kMembers; ++i) {
    numerators.push_back(Values::Random(kI32, {i % 3, i % 7}, rng, 0, 999));
    builder.Input(StrCat("a", i), numerators.back())
        .Input(StrCat("b", i), Values::Scalar(kI32, i % 5))
        .Op("fmod", {StrCat("a", i), StrCat("b", i)}, {StrCat(i)});
  }
  const Outcome outcome = runner().Run(builder.batch).value();
  for (int i = 0; i < kMembers; ++i) {
    Values exact = numerators[i];
    if (i % 5 == 0 && !exact.values.empty()) {
      ASSERT_TRUE(IsInvalid(outcome.results[i].fault.status, "divided by zero")) << i;
      continue;
    }
    for (Real& value : exact.values) value = std::fmod(value, i % 5);
    ASSERT_TRUE(Same(Values::Unpack(outcome.results[i].tensor), exact)) << i;
  }
}

TEST_P(GpuResults, AFaultThatShowsLateStillFailsAllThatDependsOnIt) {
  BatchBuilder builder;
  builder.Input("x", Values::Vector(kI32, {1, 2}))
      .Input("zero", Values::Scalar(kI32, 0))
      .Op("fmod", {"x", "zero"}, {"bad"})
      .Op("gather", {"x", "bad"}, {"picked"})
      .Op("neg", {"x"}, {"good"})
      .Op("add", {"good", "picked"}, {"mixed"})
      .Outputs({"mixed", "good"});
  const Outcome outcome = runner().Run(builder.batch).value();
  EXPECT_TRUE(IsInvalid(outcome.results[0].fault.status, "op 0 (fmod)"));
  EXPECT_TRUE(Same(Values::Unpack(outcome.results[1].tensor), Values::Vector(kI32, {-1, -2})));
}

TEST_P(GpuResults, TheWidestProgramFitsAKernelsParameters) {
  BatchBuilder builder;
  builder.Input("s0", Values::Vector(kF32, {0}));
  for (int i = 1; i <= 70; ++i) {
    builder.Input(StrCat("x", i), Values::Vector(kF32, {1}))
        .Op("add", {StrCat("s", i - 1), StrCat("x", i)}, {StrCat("s", i)})
        .Outputs({StrCat("s", i)});
  }
  const Outcome outcome = runner().Run(builder.batch).value();
  for (int i = 0; i < 70; ++i) {
    ASSERT_TRUE(IsOk(outcome.results[i].fault.status));
    EXPECT_EQ(Values::Unpack(outcome.results[i].tensor).values[0], i + 1);
  }
}

// Small whole numbers, so that every order of summing gives the same.
TEST_P(GpuResults, ProductsReachABlasInItsOwnLayout) {
  Watch watch = {.blas = GetParam().gpu == Backend::kOpenCl};
  Runner blas(Watched(OpenDriver(*GetParam().gpu).value(), watch));
  blas.Apply("matmul", {Values::Vector(kF32, {1}), Values::Vector(kF32, {2})});
  EXPECT_EQ(watch[Call::kMultiply], 0);
  blas.fast = true;
  Runner cpu;
  Rng rng(2);
  const auto whole = [&](const Shape& shape) {
    return Values::Of(kF32, shape, Values::Random(kI32, shape, rng, -9, 9).values);
  };
  const std::vector<Shape> batches = {{}, {2}, {3, 1}, {3, 2}, {1, 1}};
  for (const Shape& batch_a : batches) {
    for (const Shape& batch_b : batches) {
      for (int flips = 0; flips < 4; ++flips) {
        Shape a = batch_a;
        Shape b = batch_b;
        a.insert(a.end(), {flips % 2 == 1 ? 5 : 4, flips % 2 == 1 ? 4 : 5});
        b.insert(b.end(), {flips / 2 == 1 ? 6 : 5, flips / 2 == 1 ? 5 : 6});
        const std::vector in = {whole(a), whole(b)};
        const RawAttrs attrs = {{"transpose_a", flips % 2 == 1}, {"transpose_b", flips / 2 == 1}};
        ASSERT_TRUE(Same(blas.Apply("matmul", in, attrs), cpu.Apply("matmul", in, attrs)))
            << Describe(in);
      }
    }
  }
  for (const std::vector<Values>& in :
       {std::vector{whole({5}), whole({3, 5})}, {whole({2, 4, 5}), whole({3, 5}), whole({3})}}) {
    EXPECT_TRUE(Same(blas.Apply("linear", in), cpu.Apply("linear", in)));
  }
  EXPECT_GE(watch[Call::kMultiply], 102);
}

}  // namespace
}  // namespace opmux::test

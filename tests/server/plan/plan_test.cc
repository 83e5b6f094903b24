// Planning and execution: names, faults, fusion, shared launches and memory.
#include <cmath>

#include "absl/strings/str_cat.h"
#include "tests/support/expect.h"
#include "tests/support/runner.h"
#include "tests/support/test_ops.h"

namespace opmux::test {
namespace {

using absl::StatusCode;
using absl::StrCat;
using metrics::Event;
using testing::ElementsAre;
using enum Dtype;

class PlanTest : public testing::Test {
 protected:
  Outcome Run() { return runner_.Run(b_.batch).value(); }

  std::vector<std::vector<uint32_t>> Steps() {
    std::vector<std::vector<uint32_t>> steps;
    for (const Outcome::Step& step : Run().steps) steps.push_back(step.op_indexes);
    return steps;
  }

  static std::vector<Real> ValuesOf(const Outcome::Result& result) {
    EXPECT_TRUE(IsOk(result.fault.status));
    return result.fault.status.ok() ? Values::Unpack(result.tensor).values : std::vector<Real>();
  }

  Runner runner_;
  Rng rng_{1};
  BatchBuilder b_ = BatchBuilder().Input("x", Values::Vector(kF32, {1, -2}));
};

TEST_F(PlanTest, OutputsComeAsAskedOrAreThoseThatNoOpReads) {
  b_.Op("neg", {"x"}, {"a"}).Op("abs", {"x"}, {"b"}).Op("add", {"a", "a"}, {"c"});
  Outcome outcome = Run();
  ASSERT_EQ(outcome.results.size(), 2);
  EXPECT_EQ(outcome.results[0].name, "b");
  EXPECT_THAT(ValuesOf(outcome.results[1]), ElementsAre(-2, 4));
  b_.Outputs({"a", "x", "a"});
  outcome = Run();
  EXPECT_THAT(ValuesOf(outcome.results[1]), ElementsAre(1, -2));
  EXPECT_THAT(ValuesOf(outcome.results[2]), ElementsAre(-1, 2));
  EXPECT_THAT(Steps(), ElementsAre(ElementsAre(0)));
}

TEST_F(PlanTest, AFaultFailsItsDependentsAndNothingElse) {
  b_.Input("bad", absl::InvalidArgumentError("torn"))
      .Op("nope", {"x"}, {"a"})
      .Op("neg", {"a"}, {"b"})
      .Op("neg", {"bad"}, {"c"})
      .Op("neg", {"later"}, {"d"})
      .Op("neg", {"x"}, {"later"})
      .Op("topk", {"x"}, {"e"}, {{"k", 1.0}})
      .Outputs({"b", "c", "d", "later", "e"});
  const std::vector<Outcome::Result> results = Run().results;
  EXPECT_TRUE(
      Fails(results[0].fault.status, StatusCode::kNotFound, "op 0: there is no op \"nope\""));
  EXPECT_EQ(results[0].fault.op_index, 0);
  EXPECT_TRUE(IsInvalid(results[1].fault.status, "input \"bad\": torn"));
  EXPECT_EQ(results[1].fault.op_index, std::nullopt);
  EXPECT_TRUE(IsInvalid(results[2].fault.status, "op 3 (neg): its input \"later\""));
  EXPECT_THAT(ValuesOf(results[3]), ElementsAre(-1, 2));
  EXPECT_TRUE(IsInvalid(results[4].fault.status, "2 outputs, but 1"));
}

TEST_F(PlanTest, AFaultWhileRunningSparesTheRestOfAFusedStep) {
  b_.Input("i", Values::Vector(kI32, {4, 0}))
      .Op("floor_divide", {"i", "i"}, {"q"})
      .Op("cast", {"q"}, {"f"}, {{"dtype", "f32"}})
      .Op("neg", {"x"}, {"good"})
      .Op("add", {"f", "good"}, {"spoilt"})
      .Op("sum", {"spoilt"}, {"total"})
      .Outputs({"good", "total"});
  EXPECT_THAT(Steps(), ElementsAre(ElementsAre(0), ElementsAre(1, 2, 3)));
  const std::vector<Outcome::Result> results = Run().results;
  EXPECT_THAT(ValuesOf(results[0]), ElementsAre(-1, 2));
  EXPECT_TRUE(
      IsInvalid(results[1].fault.status, "op 0 (floor_divide): an integer is divided by zero"));
}

TEST_F(PlanTest, SomeFaultsFailTheWholeBatch) {
  const auto run = [&](BatchBuilder& builder) { return runner_.Run(builder.batch); };
  const auto fresh = [] { return BatchBuilder().Input("x", Values::Scalar(kF32, 1)); };
  EXPECT_TRUE(IsInvalid(run(fresh().Op("neg", {"x"}, {"x"})), "\"x\" is defined twice"));
  EXPECT_TRUE(IsInvalid(run(fresh().Input("x", Values::Scalar(kF32, 1))), "defined twice"));
  EXPECT_TRUE(IsInvalid(run(fresh().Outputs({"y"})), "the output \"y\""));
  EXPECT_TRUE(IsInvalid(run(fresh().Op("neg", {"x"}, {})), "names no output"));
  EXPECT_TRUE(IsInvalid(run(fresh().Op("neg", {"x"}, {""})), "empty name"));
  EXPECT_TRUE(IsOk(run(fresh().Op("neg", {"x"}, {std::string(256, 'y')}))));
  EXPECT_TRUE(IsInvalid(run(fresh().Op("neg", {"x"}, {std::string(257, 'y')})), "256 bytes"));
}

TEST_F(PlanTest, DevicesVersionsAndDeprecation) {
  OpDef old = TestOp("f");
  old.deprecation = "use version 2";
  const OpDef current = TestOp("f", {2, 0, 0});
  ASSERT_TRUE(IsOk(runner_.registry.Register(
      {old, current}, {TestKernel(old, [](float, RunContext&) { return 1; }),
                       TestKernel(current, [](float, RunContext&) { return 2; })})));
  b_.Input("wide", Values::Scalar(kF64, 1)).Op("f", {"wide"}, {"0"});
  for (const char* name : {"1", "2", "3", "4", "5"}) b_.Op("f", {"x"}, {name});
  b_.batch.device = "cuda:0";
  for (const int op : {0, 1, 2}) b_.batch.ops[op].device = "cpu";
  b_.batch.ops[1].version = "1";
  b_.batch.ops[4].device = "gpu";
  b_.batch.ops[5].device = "tpu";
  const Outcome outcome = Run();
  EXPECT_TRUE(Fails(outcome.results[0].fault.status, StatusCode::kUnimplemented, "dtype f64"));
  EXPECT_THAT(ValuesOf(outcome.results[1]), ElementsAre(1, 1));
  EXPECT_THAT(ValuesOf(outcome.results[2]), ElementsAre(2, 2));
  EXPECT_TRUE(Fails(outcome.results[3].fault.status, StatusCode::kFailedPrecondition, "cuda:0"));
  EXPECT_TRUE(Fails(outcome.results[4].fault.status, StatusCode::kFailedPrecondition, "has cpu"));
  EXPECT_TRUE(IsInvalid(outcome.results[5].fault.status, "tpu"));
  EXPECT_THAT(outcome.warnings, ElementsAre("f@1.0.0 is deprecated: use version 2"));
}

TEST_F(PlanTest, ImagePreprocessingIsOneStepWithNoIntermediates) {
  b_.Input("image", Values::Random(kU8, {3, 32, 32}, rng_, 0, 255))
      .Input("scale", Values::Scalar(kF32, 1 / 255.0))
      .Input("mean", Values::Random(kF32, {3, 1, 1}, rng_))
      .Input("std", Values::Random(kF32, {3, 1, 1}, rng_))
      .Op("cast", {"image"}, {"a"}, {{"dtype", "f32"}})
      .Op("mul", {"a", "scale"}, {"b"})
      .Op("sub", {"b", "mean"}, {"c"})
      .Op("div", {"c", "std"}, {"d"})
      .Op("cast", {"d"}, {"y"}, {{"dtype", "bf16"}});
  EXPECT_THAT(Steps(), ElementsAre(ElementsAre(0, 1, 2, 3, 4)));
  EXPECT_EQ(runner_.MakePlan(b_.batch)->peak_bytes, 3 * 32 * 32 * 2);
}

TEST_F(PlanTest, FusionGoesAroundAReductionAndWaitsForItsReader) {
  b_.Op("exp", {"x"}, {"e"})
      .Op("neg", {"x"}, {"n"})
      .Op("sum", {"e"}, {"s"})
      .Op("div", {"e", "s"}, {"p"})
      .Op("add", {"p", "n"}, {"y"})
      .Outputs({"y", "p"});
  EXPECT_THAT(Steps(), ElementsAre(ElementsAre(0), ElementsAre(2), ElementsAre(1, 3, 4)));
}

TEST_F(PlanTest, TheLongestChainIsCutIntoProgramsThatAreCompiledOnce) {
  b_.Input("0", Values::Vector(kF32, {0, 0}));
  for (int i = 0; i < 65536; ++i) b_.Op("add", {StrCat(i), "x"}, {StrCat(i + 1)});
  const Outcome outcome = Run();
  EXPECT_THAT(ValuesOf(outcome.results.at(0)), ElementsAre(65536, -131072));
  EXPECT_LT(outcome.steps.size(), 1100);
  EXPECT_LE(runner_.counters[Event::kCacheMiss].total(), 2);
}

TEST_F(PlanTest, TheCacheKeyLeavesOutShapesAndScalarValues) {
  EXPECT_THAT(
      runner_.Apply("leaky_relu", {Values::Vector(kF32, {-4})}, {{"negative_slope", 0.5}}).values,
      ElementsAre(-2));
  EXPECT_THAT(
      runner_.Apply("leaky_relu", {Values::Vector(kF32, {-4, 1})}, {{"negative_slope", 2.0}})
          .values,
      ElementsAre(-8, 1));
  EXPECT_EQ(runner_.counters[Event::kCacheMiss].total(), 1);
  EXPECT_EQ(runner_.counters[Event::kCacheHit].total(), 1);
}

TEST_F(PlanTest, TheCacheIsBoundedAndKeepsWhatIsInUse) {
  const auto run_chain = [&](int bits) {
    BatchBuilder builder;
    builder.Input("0", Values::Scalar(kF32, 1));
    for (int i = 0; i < 13; ++i)
      builder.Op((bits >> i) % 2 == 0 ? "abs" : "neg", {StrCat(i)}, {StrCat(i + 1)});
    const uint64_t before = runner_.counters[Event::kCacheHit].total();
    EXPECT_TRUE(IsOk(runner_.Run(builder.batch)));
    return runner_.counters[Event::kCacheHit].total() > before;
  };
  for (int bits = 0; bits < 5000; ++bits) {
    ASSERT_FALSE(run_chain(bits));
    ASSERT_TRUE(run_chain(0));
  }
  EXPECT_FALSE(run_chain(1));
}

TEST_F(PlanTest, LikeSmallStepsShareALaunch) {
  for (int i = 0; i < 10; ++i)
    b_.Op("neg", {"x"}, {StrCat("n", i)}).Op("abs", {"x"}, {StrCat("a", i)});
  EXPECT_THAT(ValuesOf(Run().results[18]), ElementsAre(-1, 2));
  EXPECT_EQ(runner_.counters[Event::kLaunchSaved].total(), 18);
}

TEST_F(PlanTest, IntermediatesAreFreedAtTheirLastUseAndViewsCostNothing) {
  b_.Input("0", Values::Random(kF32, {1024}, rng_));
  for (int i = 0; i < 20; i += 2) {
    b_.Op("flip", {StrCat(i)}, {StrCat(i + 1)}, {{"dims", 0.0}})
        .Op("flatten", {StrCat(i + 1)}, {StrCat(i + 2)});
  }
  const Plan plan = *runner_.MakePlan(b_.batch);
  EXPECT_EQ(plan.peak_bytes, 2 * 4096);
  EXPECT_EQ(plan.result_bytes, 4096);
}

TEST_F(PlanTest, GapsInTheArenaCostAtMostAMebibyte) {
  constexpr int64_t kRows = 2048;
  for (int round = 0; round < 40; ++round) {
    BatchBuilder builder;
    int64_t width = 1;
    int64_t most_at_once = 0;
    builder.Input("0", Values::Random(kF32, {kRows, 1}, rng_));
    const int layers = 2 + round % 5;
    for (int i = 0; i < layers; ++i) {
      const int64_t next = int64_t{1} << rng_() % 11;
      builder.Input(StrCat("w", i), Values::Random(kF32, {width, next}, rng_))
          .Op("matmul", {StrCat(i), StrCat("w", i)}, {StrCat(i + 1)});
      most_at_once = std::max(most_at_once, 4 * kRows * ((i > 0 ? width : 0) + next));
      width = next;
    }
    const Plan plan = *runner_.MakePlan(builder.batch);
    ASSERT_LE(plan.peak_bytes, most_at_once + (1 << 20)) << round;
    if (round % 8 == 0) {
      ASSERT_TRUE(IsOk(runner_.Run(builder.batch, plan)->results.at(0).fault.status));
    }
  }
}

}  // namespace
}  // namespace opmux::test

// Wrong numbers that other tensor libraries have shipped, each with its right value.
#include <bit>
#include <cmath>

#include "tests/kernels/ops/kernel_test.h"

namespace opmux::test {
namespace {

using enum Dtype;

Values Filled(Dtype dtype, int64_t length, Real value) {
  return Values::Vector(dtype, std::vector<Real>(length, value));
}

OPMUX_ON_EVERY_TARGET(KnownFaults, KernelTest);

TEST_P(KnownFaults, OverflowInsideAFormulaAndRangeReduction) {
  struct Known {
    const char* op;
    Dtype dtype;
    Real x;
    Real y;
    RawAttrs attrs;
  };
  for (const Known& known :
       std::vector<Known>{{"gelu", kF32, 10.5, 10.5, {{"approximate", "tanh"}}},
                          {"tanh", kF32, 100, 1},
                          {"softplus", kF32, 100, 100},
                          {"gelu", kF32, kInf, kInf},
                          {"gelu", kF32, -kInf, 0},
                          {"silu", kF32, -kInf, 0},
                          {"sin", kF32, 1e9, 0.54584},
                          {"sin", kF32, 1e10, -0.48751},
                          {"exp", kF64, 709.782712, 1.79769e308},
                          {"asinh", kF32, 1e20, 46.74485},
                          {"log1p", kF32, 2e38, 88.1914}}) {
    EXPECT_TRUE(Near(runner().Apply(known.op, {Filled(known.dtype, 19, known.x)}, known.attrs),
                     Filled(known.dtype, 19, known.y),
                     [&](size_t) { return 1e-5 * std::abs(known.y); }))
        << known.op << " " << known.x;
  }
}

TEST_P(KnownFaults, NanAtEachPositionOfEachLength) {
  for (int64_t length = 1; length <= 70; ++length) {
    for (int64_t at = 0; at < length; ++at) {
      Values x = Filled(kF32, length, 1);
      x.values[at] = kNan;
      for (const char* op : {"relu", "exp", "sign"}) {
        const Values y = runner().Apply(op, {x});
        for (int64_t i = 0; i < length; ++i) ASSERT_EQ(std::isnan(y.values[i]), i == at) << op;
      }
      ASSERT_TRUE(std::isnan(runner().Apply("amax", {x}).values[0]));
    }
  }
  EXPECT_EQ(runner().Apply("argmax", {Values::Vector(kF32, {3, kNan, 1, 5})}).values[0], 1);
}

TEST_P(KnownFaults, ALeakyZeroHasTheSignOfTheProduct) {
  struct Known {
    Real x;
    double slope;
    bool negative;
  };
  for (const auto& [x, slope, negative] : std::vector<Known>{
           {-1, 0.0, true}, {-kInf, 0.0, true}, {0, 0.0, false}, {0, -2, true}, {-0.0, 2, true}}) {
    for (const Values& y :
         {runner().Apply("leaky_relu", {Filled(kF32, 19, x)}, {{"negative_slope", slope}}),
          runner().Apply("prelu", {Filled(kF32, 19, x), Filled(kF32, 19, slope)})}) {
      EXPECT_EQ(y.values[18], 0);
      EXPECT_EQ(std::signbit(y.values[18]), negative) << x << " " << slope;
    }
  }
}

TEST_P(KnownFaults, FmodOfAHugeQuotient) {
  for (const int64_t length : {3, 4}) {
    EXPECT_TRUE(
        Same(runner().Apply("fmod", {Filled(kF64, length, 1e308), Filled(kF64, length, 0.5)}),
             Filled(kF64, length, 0)));
  }
}

TEST_P(KnownFaults, SizePicksNoOtherFormula) {
  const Real one = runner().Apply("sigmoid", {Filled(kF32, 1, 2)}).values[0];
  EXPECT_NEAR(one, 0.880797, 1e-6);
  for (const int64_t length : {2000, 2000000}) {
    EXPECT_TRUE(
        Same(runner().Apply("sigmoid", {Filled(kF32, length, 2)}), Filled(kF32, length, one)));
  }
}

TEST_P(KnownFaults, ASumDoesNotStall) {
  Runner plain(GetParam(), 4, /*guarded=*/false);
  for (const Shape& shape : {Shape{20000000, 2}, {2000000, 20}}) {
    BatchBuilder builder;
    builder.Input("one", Values::Scalar(kF32, 1))
        .Op("expand", {"one"}, {"ones"}, {{"shape", List(shape)}})
        .Op("mean", {"ones"}, {"columns"}, {{"dim", 0.0}})
        .Op("mean", {"ones"}, {"all"});
    const Outcome outcome = *plain.Run(builder.batch);
    EXPECT_TRUE(Same(Values::Unpack(outcome.results[0].tensor), Filled(kF32, shape[1], 1)));
    EXPECT_EQ(Values::Unpack(outcome.results[1].tensor).values[0], 1);
  }
}

TEST_P(KnownFaults, UndefinedInMathematicsOrInC) {
  EXPECT_TRUE(Same(runner().Apply("softmax", {Filled(kF32, 20, -kInf)}), Filled(kF32, 20, kNan)));
  const Values lowest = Filled(kI64, 1, -0x1p63L);
  EXPECT_TRUE(Same(runner().Apply("floor_divide", {lowest, Filled(kI64, 1, -1)}), lowest));
  EXPECT_TRUE(IsInvalid(runner().TryApply("floor_divide", {lowest, Filled(kI64, 1, 0)}), "zero"));
  EXPECT_TRUE(
      Same(runner().Apply("cast", {Values::Vector(kF32, {kNan, 1e10, -2})}, {{"dtype", "u8"}}),
           Values::Vector(kU8, {0, 255, 0})));
}

TEST_P(KnownFaults, Bf16IsRoundedNotTruncated) {
  const Values y = runner().Apply("cast", {Filled(kF32, 1, std::bit_cast<float>(0x3ef5eeb0))},
                                  {{"dtype", "bf16"}});
  EXPECT_EQ(y.values[0], std::bit_cast<float>(0x3ef60000));
}

TEST_P(KnownFaults, AnEmptyInnerDimensionGivesZeros) {
  EXPECT_TRUE(Same(runner().Apply("matmul", {{kF32, {3, 2, 0}}, {kF32, {3, 0, 3}}}),
                   {kF32, {3, 2, 3}, std::vector<Real>(18, 0)}));
}

}  // namespace
}  // namespace opmux::test

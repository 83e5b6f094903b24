// The plugin interface, with tables that are made here.
#include "kernels/plugin/plugin.h"

#include "kernels/core/status.h"
#include "tests/support/expect.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

using enum Dtype;

class Plugin : public testing::Test {
 protected:
  absl::Status Add(const std::vector<opmux_op>& ops, const std::vector<opmux_kernel>& kernels) {
    const auto known = runner_.registry.snapshot();
    OPMUX_ASSIGN_OR_RETURN(const plugin::Plugin plugin,
                           plugin::Adopt({ops.data(), ops.size(), kernels.data(), kernels.size()},
                                         std::bind_front(&RegistrySnapshot::Def, known.get())));
    return runner_.registry.Extend(plugin.ops, plugin.kernels);
  }

  static int Divide(opmux_call* call) {
    for (int64_t i = 0; i < call->outputs[0].shape[0]; ++i) {
      const int32_t divisor = static_cast<const int32_t*>(call->inputs[1].data)[i];
      if (divisor == 0) return std::snprintf(call->error, sizeof call->error, "by zero \xFF");
      static_cast<int32_t*>(call->outputs[0].data)[i] =
          static_cast<const int32_t*>(call->inputs[0].data)[i] / divisor;
    }
    return 0;
  }

  Runner runner_{{}, 4};
};

TEST_F(Plugin, AKernelForAnElementwiseOpGetsItsInputsBroadcast) {
  ASSERT_TRUE(IsOk(Add({}, {{"div", nullptr, OPMUX_I32, Divide}})));
  Rng rng(1);
  const Values a = Values::Random(kI32, {300, 1}, rng, -999, 999);
  const Values b = Values::Random(kI32, {2, 300, 70}, rng, 1, 9);
  EXPECT_EQ(runner_.Apply("div", {a, b}).values, runner_.Apply("trunc_divide", {a, b}).values);
  EXPECT_TRUE(IsInvalid(runner_.TryApply("div", {b, Values::Scalar(kI32, 0)}), R"(by zero \xff)"));
  EXPECT_EQ(runner_.Apply("div", {Values::Scalar(kF32, 1), Values::Scalar(kF32, 2)}).values[0],
            0.5);
}

TEST_F(Plugin, SeesEachTypeOfAttribute) {
  static constexpr std::array<double, 2> kList = {1.5, 2};
  const std::array<opmux_attr, 5> attrs = {
      {{.name = "sizes", .type = OPMUX_INTS},
       {.name = "to", .type = OPMUX_DTYPE, .present = 1, .integer = OPMUX_I8},
       {.name = "mode", .type = OPMUX_STRING, .present = 1, .text = "abc"},
       {.name = "on", .type = OPMUX_FLAG, .present = 1, .integer = 1},
       {.name = "list", .type = OPMUX_FLOATS, .present = 1, .numbers = kList.data(), .count = 2}}};
  const auto infer = [](opmux_call* call) {
    const opmux_attr* given = call->attrs;
    call->outputs[0] = {static_cast<uint32_t>(given[1].integer),
                        5,
                        {given[0].integers[1], static_cast<int64_t>(std::strlen(given[2].text)),
                         given[3].integer, static_cast<int64_t>(given[4].numbers[1]), 0}};
    return 0;
  };
  ASSERT_TRUE(IsOk(Add({{"shaped", nullptr, nullptr, "x", "y", attrs.data(), attrs.size(), infer}},
                       {{"shaped", nullptr, OPMUX_I32, Divide}})));
  const Values y = runner_.Apply("shaped", {Values::Scalar(kI32, 0)}, {{"sizes", List({4, 7})}});
  EXPECT_EQ(y.dtype, kI8);
  EXPECT_EQ(y.shape, (Shape{7, 3, 1, 2, 0}));
}

TEST_F(Plugin, AMistakeInItsTableIsNamed) {
  using absl::StatusCode;
  const opmux_kernel kernel = {"f", nullptr, OPMUX_I32, Divide};
  EXPECT_TRUE(IsInvalid(Add({{"f", nullptr, nullptr, "a", "y"}}, {}), "f@1.0.0 has no kernel"));
  EXPECT_TRUE(IsInvalid(Add({{"f", "one", nullptr, "a", "y"}}, {kernel}), "op \"f\": version"));
  EXPECT_TRUE(IsInvalid(Add({{"f"}}, {kernel}), "needs a name, inputs, outputs"));
  EXPECT_TRUE(Fails(Add({}, {kernel}), StatusCode::kNotFound, "the kernel for \"f\""));
  EXPECT_TRUE(IsInvalid(Add({}, {{"div", nullptr, OPMUX_I32}}), "needs dtypes and a function"));
  EXPECT_TRUE(Fails(Add({}, {{"div", nullptr, OPMUX_F32, Divide}}), StatusCode::kAlreadyExists));
}

}  // namespace
}  // namespace opmux::test

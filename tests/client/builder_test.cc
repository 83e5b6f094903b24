// What the builders refuse. tests/e2e/library_test.cc runs what they build.
#include "opmux/builder.h"

#include "tests/support/expect.h"

namespace opmux::test {
namespace {

TEST(Builder, RefusesAHandleFromElsewhere) {
  BatchBuilder first;
  BatchBuilder second;
  second.Input(MakeScalar(1.0F));
  second.Op("neg", {first.Input(MakeScalar(2.0F))});
  EXPECT_TRUE(IsInvalid(std::move(second).Build(), "neg was given a handle that is not from"));
  first.Keep(TensorHandle(), "m");
  EXPECT_TRUE(IsInvalid(std::move(first).Build(), "an output was given a handle"));
}

TEST(Builder, RefusesToReadAKeptTensorThatIsHidden) {
  BatchBuilder late_op;
  const TensorHandle old = late_op.Kept("m");
  late_op.Keep(late_op.Op("neg", {old}), "m");
  late_op.Op("exp", {old});
  EXPECT_TRUE(IsInvalid(std::move(late_op).Build(), "the kept \"m\" is read after"));

  BatchBuilder late_output;
  late_output.Output(late_output.Kept("m"));
  late_output.Keep(late_output.Input(MakeScalar(1.0F)), "m");
  EXPECT_TRUE(IsInvalid(std::move(late_output).Build(), "the kept \"m\" is read after"));
}

TEST(Builder, RefusesNamesThatWouldClash) {
  const auto with_output = [](const char* name, bool of_input = false) {
    DefinitionBuilder op("my.op");
    const TensorHandle x = op.Input("x");
    op.Output(of_input ? x : op.Op("neg", {x}), name);
    return std::move(op).Build();
  };
  EXPECT_TRUE(IsOk(with_output("y")));
  EXPECT_TRUE(IsInvalid(with_output("x"), "two tensors are named \"x\""));
  EXPECT_TRUE(IsInvalid(with_output("y", true), "\"x\" cannot also be named \"y\""));
  EXPECT_TRUE(IsInvalid(with_output("%0"), "begins with %"));
  EXPECT_TRUE(IsInvalid(with_output(""), "is empty"));
}

}  // namespace
}  // namespace opmux::test

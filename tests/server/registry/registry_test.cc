#include "tests/support/expect.h"
#include "tests/support/test_ops.h"

namespace opmux::test {
namespace {

using absl::StatusCode;

class RegistryTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(IsOk(registry_.Register(
        {TestOp("f", {1, 10, 0}), TestOp("f", {2, 0, 0}), TestOp("f", {1, 2, 3}), TestOp("a")})));
  }

  std::string Resolved(const char* version) {
    const auto op = registry_.snapshot()->Resolve("f", version);
    return op.ok() ? (*op)->def->version.ToString() : op.status().ToString();
  }

  Registry registry_;
};

TEST_F(RegistryTest, ResolvesLatestExactAndCompatible) {
  EXPECT_EQ(Resolved(""), "2.0.0");
  EXPECT_EQ(Resolved("=1.2.3"), "1.2.3");
  EXPECT_EQ(Resolved("1"), "1.10.0");
  EXPECT_EQ(Resolved("1.2.3"), "1.10.0");
  EXPECT_EQ(Resolved("2.0"), "2.0.0");
  EXPECT_EQ(Resolved("1.11"),
            "NOT_FOUND: no version of f matches \"1.11\"; it has 1.2.3, 1.10.0, 2.0.0");
  EXPECT_THAT(Resolved("=1.2.4"), testing::StartsWith("NOT_FOUND"));
  EXPECT_TRUE(Fails(registry_.snapshot()->Resolve("g", ""), StatusCode::kNotFound, "\"g\""));
}

TEST_F(RegistryTest, ListsByNameThenVersion) {
  std::vector<std::string> ids;
  for (const RegisteredOp* op : registry_.snapshot()->List()) ids.push_back(op->def->Id());
  EXPECT_THAT(ids, testing::ElementsAre("a@1.0.0", "f@1.2.3", "f@1.10.0", "f@2.0.0"));
  EXPECT_EQ(registry_.snapshot()->List("f").size(), 3);
}

TEST_F(RegistryTest, RefusesDuplicatesAndKernelsForUnknownOpsAndThenChangesNothing) {
  EXPECT_TRUE(Fails(registry_.Register({TestOp("new"), TestOp("a")}), StatusCode::kAlreadyExists));
  EXPECT_TRUE(registry_.snapshot()->List("new").empty());
  EXPECT_TRUE(Fails(registry_.Register({}, {TestKernel(TestOp("g"))}), StatusCode::kNotFound));
  EXPECT_TRUE(Fails(registry_.Register({}, {TestKernel(TestOp("f"))}), StatusCode::kNotFound,
                    "\"f\" at 1.0.0"));
  KernelDef kernel = TestKernel(TestOp("a"));
  EXPECT_TRUE(Fails(registry_.Register({}, {kernel, kernel}), StatusCode::kAlreadyExists));
  kernel.dtypes = kIntegers;
  EXPECT_TRUE(IsInvalid(registry_.Register({}, {kernel}), "must serve some of f32, f64"));
  EXPECT_TRUE(IsInvalid(registry_.Register({OpDef{.name = "bare"}}), "shape rule"));
}

TEST_F(RegistryTest, TheBestBackendOfTheDeviceWins) {
  const OpDef a = TestOp("a");
  ASSERT_TRUE(IsOk(registry_.Register(
      {}, {TestKernel(a, {}, Backend::kSimd), TestKernel(a), TestKernel(a, {}, Backend::kCuda)})));
  const RegisteredOp& op = **registry_.snapshot()->Resolve("a", "");
  EXPECT_EQ(op.FindKernel(DeviceKind::kCpu, Dtype::kF32)->backend, Backend::kSimd);
  EXPECT_EQ(op.FindKernel(DeviceKind::kCuda, Dtype::kF32)->backend, Backend::kCuda);
  EXPECT_EQ(op.FindKernel(DeviceKind::kOpenCl, Dtype::kF32), nullptr);
  EXPECT_EQ(op.FindKernel(DeviceKind::kCpu, Dtype::kF64), nullptr);
}

TEST_F(RegistryTest, ASnapshotKeepsWhatItHadAndTheNextIsCurrent) {
  const auto before = registry_.snapshot();
  ASSERT_TRUE(IsOk(registry_.Unregister("f", {2, 0, 0})));
  EXPECT_EQ((*before->Resolve("f", ""))->def->Id(), "f@2.0.0");
  EXPECT_EQ(Resolved(""), "1.10.0");
  EXPECT_TRUE(Fails(registry_.Unregister("f", {2, 0, 0}), StatusCode::kNotFound));
}

}  // namespace
}  // namespace opmux::test

// The fixture of the conformance suite: each test runs on every instruction set that the machine
// has, and is reported as skipped on the others.
#pragma once

#include <functional>

#include "tests/support/expect.h"
#include "tests/support/runner.h"

namespace opmux::test {

class KernelTest : public testing::TestWithParam<cpu::Target> {
 protected:
  void SetUp() override;

  Runner& runner() { return *runner_; }

  // Equal dtypes and shapes, and each element within allowed(its index) of the exact one.
  static testing::AssertionResult Near(const Values& got, const Values& exact,
                                       const std::function<Real(size_t)>& allowed);
  static testing::AssertionResult Same(const Values& got, const Values& exact) {
    return Near(got, exact, [](size_t) { return 0; });
  }

 private:
  std::unique_ptr<Runner> runner_;
};

// "f32[2,3] i64[4]", for traces.
std::string Describe(const std::vector<Values>& tensors);

}  // namespace opmux::test

#define OPMUX_ON_EVERY_TARGET(Suite, Fixture)                                         \
  class Suite : public Fixture {};                                                    \
  INSTANTIATE_TEST_SUITE_P(, Suite,                                                   \
                           testing::Values(cpu::Target::kScalar, cpu::Target::kSse4,  \
                                           cpu::Target::kAvx2, cpu::Target::kAvx512), \
                           [](const auto& each) { return std::string(Name(each.param)); })

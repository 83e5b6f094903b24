// The fixture of the conformance suite: each test runs on every instruction set and GPU API that
// the machine has, and is reported as skipped on the others.
#pragma once

#include <functional>

#include "tests/support/expect.h"
#include "tests/support/runner.h"

namespace opmux::test {

class KernelTest : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  Runner& runner() { return *runner_; }
  static bool on_gpu() { return GetParam().gpu.has_value(); }

  // Equal dtypes and shapes, and each element within allowed(its index) of the exact one.
  static testing::AssertionResult Near(const Values& got, const Values& exact,
                                       const std::function<Real(size_t)>& allowed);
  static testing::AssertionResult Same(const Values& got, const Values& exact) {
    return Near(got, exact, [](size_t) { return 0; });
  }

 private:
  std::unique_ptr<Runner> runner_;
};

inline const std::vector<Target> kCpuTargets = {cpu::Target::kScalar, cpu::Target::kSse4,
                                                cpu::Target::kAvx2, cpu::Target::kAvx512};
inline const std::vector<Target> kGpuTargets = {Backend::kOpenCl, Backend::kCuda};

inline std::vector<Target> AllTargets() {
  std::vector<Target> all = kCpuTargets;
  all.insert(all.end(), kGpuTargets.begin(), kGpuTargets.end());
  return all;
}

// "f32[2,3] i64[4]", for traces.
std::string Describe(const std::vector<Values>& tensors);

}  // namespace opmux::test

#define OPMUX_ON_TARGETS(Suite, Fixture, targets)               \
  class Suite : public Fixture {};                              \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(targets), \
                           [](const auto& each) { return each.param.name(); })
#define OPMUX_ON_EVERY_TARGET(Suite, Fixture) OPMUX_ON_TARGETS(Suite, Fixture, AllTargets())

#include "tests/kernels/ops/kernel_test.h"

#include <iomanip>

#include "absl/strings/str_cat.h"

namespace opmux::test {

void KernelTest::SetUp() {
  if (const std::optional<std::string> why = GetParam().Absence()) GTEST_SKIP() << *why;
  runner_ = std::make_unique<Runner>(GetParam(), /*threads=*/4);
}

testing::AssertionResult KernelTest::Near(const Values& got, const Values& exact,
                                          const std::function<Real(size_t)>& allowed) {
  if (got.dtype != exact.dtype || got.shape != exact.shape) {
    return testing::AssertionFailure() << "got " << Describe({got}) << "for " << Describe({exact});
  }
  for (size_t i = 0; i < got.values.size(); ++i) {
    const Real distance = Distance(got.dtype, got.values[i], exact.values[i]);
    if (distance == 0 || (std::isfinite(distance) && distance <= allowed(i))) continue;
    return testing::AssertionFailure(
        testing::Message() << std::setprecision(20) << "element " << i << " is " << got.values[i]
                           << ", not within " << allowed(i) << " of " << exact.values[i]);
  }
  return testing::AssertionSuccess();
}

std::string Describe(const std::vector<Values>& tensors) {
  std::string text;
  for (const Values& each : tensors)
    absl::StrAppend(&text, Name(each.dtype), ToString(each.shape), " ");
  return text;
}

}  // namespace opmux::test

#include "kernels/cpu/target.h"

#include <array>

#include "hwy/targets.h"
#include "kernels/core/status.h"

namespace opmux::cpu {

absl::string_view Name(Target target) {
  constexpr std::array kNames = {"scalar", "sse4", "avx2", "avx512"};
  return kNames[static_cast<size_t>(target)];
}

std::vector<Target> SupportedTargets() {
  const int64_t supported = hwy::SupportedTargets() & HWY_TARGETS;
  std::vector<Target> targets = {Target::kScalar};
  if ((supported & HWY_SSE4) != 0) targets.push_back(Target::kSse4);
  if ((supported & HWY_AVX2) != 0) targets.push_back(Target::kAvx2);
  if ((supported & HWY_AVX3) != 0) targets.push_back(Target::kAvx512);
  return targets;
}

absl::StatusOr<Target> ParseTarget(absl::string_view name) {
  const std::vector<Target> targets = SupportedTargets();
  if (name == "auto") return targets.back();
  std::string names = "auto";
  for (const Target target : targets) {
    if (Name(target) == name) return target;
    absl::StrAppend(&names, ", ", Name(target));
  }
  return Invalid("this CPU has no target ", Quote(name), "; use one of ", names);
}

}  // namespace opmux::cpu

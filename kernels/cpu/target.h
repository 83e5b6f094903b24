// The instruction sets that the CPU pool has loops for. One binary holds them all.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace opmux::cpu {

enum class Target : uint8_t { kScalar, kSse4, kAvx2, kAvx512 };

absl::string_view Name(Target target);

// Those that this machine runs, the best last.
std::vector<Target> SupportedTargets();

// "auto", or the name of a supported target.
absl::StatusOr<Target> ParseTarget(absl::string_view name);

}  // namespace opmux::cpu

// Versions of ops, and the ways in which a request can ask for one.
#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace opmux {

struct Version {
  // "1.2.0", or "" for 1.0.0.
  static absl::StatusOr<Version> Parse(absl::string_view text);

  std::string ToString() const;
  auto operator<=>(const Version&) const = default;

  uint32_t major = 1;
  uint32_t minor = 0;
  uint32_t patch = 0;
};

class VersionSpec {
 public:
  // "" accepts all, "=1.2.0" just that, and "1", "1.2" or "1.2.0" those of the same major number
  // that are not lower. ">=1.2.0" accepts higher major numbers too. Of the versions that a spec
  // accepts, the highest is meant.
  static absl::StatusOr<VersionSpec> Parse(absl::string_view text);

  bool Accepts(Version version) const;
  bool exact() const { return kind_ == Kind::kExact; }
  Version version() const { return version_; }

 private:
  enum class Kind : uint8_t { kAtLeast, kExact, kCompatible };

  Kind kind_ = Kind::kAtLeast;
  Version version_;
};

}  // namespace opmux

#include "kernels/core/version.h"

#include <array>
#include <charconv>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/core/status.h"

namespace opmux {

std::string Version::ToString() const { return absl::StrCat(major, ".", minor, ".", patch); }

absl::StatusOr<Version> Version::Parse(absl::string_view text) {
  if (text.empty()) return Version();
  const absl::StatusOr<VersionSpec> spec = VersionSpec::Parse(absl::StrCat("=", text));
  if (spec.ok()) return spec->version();
  return Invalid("version ", Quote(text), " is malformed; write three numbers, as in \"1.2.0\"");
}

absl::StatusOr<VersionSpec> VersionSpec::Parse(absl::string_view text) {
  VersionSpec spec;
  if (text.empty()) return spec;
  const auto malformed = [text] {
    return Invalid("version ", Quote(text),
                   R"( is malformed; use "", "1", "1.2", ">=1.2" or "=1.2.0")");
  };
  if (!absl::ConsumePrefix(&text, ">=")) {
    spec.kind_ = absl::ConsumePrefix(&text, "=") ? Kind::kExact : Kind::kCompatible;
  }
  std::array<uint32_t, 3> numbers = {};
  size_t count = 0;
  for (const absl::string_view part : absl::StrSplit(text, '.')) {
    if (count == numbers.size()) return malformed();
    const auto [end, error] = std::from_chars(part.begin(), part.end(), numbers[count++]);
    if (error != std::errc() || end != part.end()) return malformed();
  }
  if (spec.kind_ == Kind::kExact && count != numbers.size()) return malformed();
  spec.version_ = {numbers[0], numbers[1], numbers[2]};
  return spec;
}

bool VersionSpec::Accepts(Version version) const {
  if (kind_ == Kind::kAtLeast) return version >= version_;
  if (kind_ == Kind::kExact) return version == version_;
  return version.major == version_.major && version >= version_;
}

}  // namespace opmux

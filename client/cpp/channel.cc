#include "client/cpp/channel.h"

#include <cstring>
#include <fstream>

#include "absl/strings/match.h"
#include "opmux/client.h"

namespace opmux {
namespace {

constexpr absl::string_view kNothingRanType = "type.googleapis.com/opmux.v1.NothingRan";

}  // namespace

bool NothingRan(const absl::Status& status) {
  return status.GetPayload(kNothingRanType).has_value();
}

namespace internal {

absl::Status MakeStatus(int code, absl::string_view message, bool nothing_ran) {
  absl::Status status(static_cast<absl::StatusCode>(code), message);
  if (nothing_ran) status.SetPayload(kNothingRanType, {});
  return status;
}

absl::Status Unreachable(absl::string_view address, absl::string_view why, bool nothing_ran) {
  return MakeStatus(static_cast<int>(absl::StatusCode::kUnavailable),
                    absl::StrCat("cannot reach opmuxd at ", address, ": ", why), nothing_ran);
}

absl::Status ReadInto(std::string& text, const std::string& path, absl::string_view needed) {
  if (path.empty()) return absl::OkStatus();
  std::ifstream file(path, std::ios::binary);
  text.resize(1 << 20);
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  text.resize(file.gcount());
  if (!file.eof()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", path, ": ", file ? "it is too large" : std::strerror(errno)));
  }
  if (absl::StrContains(text, needed)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(path, " is not PEM with a ", needed));
}

}  // namespace internal
}  // namespace opmux

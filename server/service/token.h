// The secret that callers must know. Immutable. No message of its shows the secret, or what a
// caller sent for it.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace opmux::service {

// The whole of a small file that `flag` names.
absl::StatusOr<std::string> ReadSecret(const char* flag, const std::string& path);

class Token {
 public:
  // Without a path, everyone may call.
  static absl::StatusOr<Token> Load(const std::string& path);

  absl::Status Check(std::optional<absl::string_view> given) const;

  // For the value of an "authorization" header.
  absl::Status CheckAuthorization(std::optional<absl::string_view> header) const;

 private:
  std::string secret_;
};

}  // namespace opmux::service

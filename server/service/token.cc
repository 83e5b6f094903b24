#include "server/service/token.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "kernels/core/status.h"

namespace opmux::service {

absl::StatusOr<std::string> ReadSecret(const char* flag, const std::string& path) {
  constexpr size_t kLargest = 1 << 20;
  std::string text(kLargest, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), kLargest);
  if (!file.eof()) {
    return Invalid(flag, ": ", path, ": ", file ? "it is too large" : std::strerror(errno));
  }
  text.resize(file.gcount());
  return text;
}

absl::StatusOr<Token> Token::Load(const std::string& path) {
  Token token;
  if (path.empty()) return token;
  OPMUX_ASSIGN_OR_RETURN(const std::string text, ReadSecret("--token_file", path));
  token.secret_ = std::string(absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF")));
  if (token.secret_.empty() || token.secret_.size() > 1024 ||
      !std::ranges::all_of(token.secret_, absl::ascii_isgraph)) {
    return Invalid("--token_file: ", path, " must hold one word of up to 1024 ASCII characters, ",
                   "such as `openssl rand -hex 32` prints");
  }
  return token;
}

absl::Status Token::Check(std::optional<absl::string_view> given) const {
  if (secret_.empty()) return absl::OkStatus();
  if (!given) {
    return absl::UnauthenticatedError(
        "this daemon needs a token; set OPMUX_TOKEN_FILE, or send \"authorization: Bearer TOKEN\"");
  }
  const bool fits = given->size() == secret_.size();
  // In the same time whatever was given.
  const char* compared = fits ? given->data() : secret_.data();
  if (CRYPTO_memcmp(compared, secret_.data(), secret_.size()) == 0 && fits) return absl::OkStatus();
  return absl::UnauthenticatedError("the token is wrong");
}

absl::Status Token::CheckAuthorization(std::optional<absl::string_view> header) const {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!header) return Check(std::nullopt);
  return Check(absl::StartsWithIgnoreCase(*header, kScheme) ? header->substr(kScheme.size()) : "");
}

}  // namespace opmux::service

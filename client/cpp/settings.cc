#include "opmux/settings.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace opmux {
namespace {

std::string Variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

std::string ProcessName() {
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  const absl::string_view program = program_invocation_short_name;
  return absl::StrCat(program.substr(0, 24), "[", getpid(), "]@", host.data());
}

}  // namespace

std::string DefaultAddress() { return Variable("OPMUX_ADDRESS", "127.0.0.1:7470"); }

ClientSettings::ClientSettings()
    : address(DefaultAddress()),
      name(Variable("OPMUX_CLIENT_NAME", ProcessName())),
      token_file(Variable("OPMUX_TOKEN_FILE")),
      tls_ca(Variable("OPMUX_TLS_CA")),
      client_cert(Variable("OPMUX_CLIENT_CERT")),
      client_key(Variable("OPMUX_CLIENT_KEY")) {
  if (!absl::SimpleAtob(Variable("OPMUX_BALANCE"), &balance)) balance = false;
}

}  // namespace opmux

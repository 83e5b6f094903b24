#include "opmux/settings.h"

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "client/cpp/process_name.h"

namespace opmux {
namespace {

std::string Variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

}  // namespace

std::string DefaultAddress() { return Variable("OPMUX_ADDRESS", "127.0.0.1:7470"); }

ClientSettings::ClientSettings()
    : address(DefaultAddress()),
      name(Variable("OPMUX_CLIENT_NAME", internal::ProcessName())),
      token_file(Variable("OPMUX_TOKEN_FILE")),
      tls_ca(Variable("OPMUX_TLS_CA")),
      client_cert(Variable("OPMUX_CLIENT_CERT")),
      client_key(Variable("OPMUX_CLIENT_KEY")) {
  if (!absl::SimpleAtob(Variable("OPMUX_BALANCE"), &balance)) balance = false;
}

}  // namespace opmux

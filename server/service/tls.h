// TLS for the TCP listeners of every door.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

struct ssl_ctx_st;

namespace opmux::service {

// Paths of PEM files.
struct TlsFiles {
  std::string cert;
  std::string key;
  std::string client_ca;
};

using TlsContext = std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)>;

// OpenSSL's context for a server, or null if no file is named. An error names the flag at fault.
absl::StatusOr<TlsContext> LoadTls(const TlsFiles& files);

}  // namespace opmux::service

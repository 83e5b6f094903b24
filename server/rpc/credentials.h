// TLS for gRPC's connections.
#pragma once

#include <grpcpp/security/server_credentials.h>

#include <string>

#include "absl/status/statusor.h"

namespace opmux::rpc {

// Paths of PEM files.
struct TlsFiles {
  std::string cert;
  std::string key;
  std::string client_ca;
};

// Plain text if no file is named.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadTls(const TlsFiles& files);

}  // namespace opmux::rpc

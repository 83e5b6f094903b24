// Who may call: TLS for the connection, and a bearer token for each call.
#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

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

// Immutable. No message of its shows the secret, or what a caller sent for it.
class Token {
 public:
  // Without a path, everyone may call.
  static absl::StatusOr<Token> Load(const std::string& path);

  absl::Status Check(const grpc::ServerContext& context) const;

 private:
  std::string secret_;
};

}  // namespace opmux::rpc

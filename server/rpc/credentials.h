// TLS for gRPC's connections.
#pragma once

#include <grpcpp/security/server_credentials.h>

#include "server/service/tls.h"

namespace opmux::rpc {

// Plain text if no file is named.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadCredentials(
    const service::TlsFiles& files);

}  // namespace opmux::rpc

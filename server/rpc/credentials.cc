#include "server/rpc/credentials.h"

#include "kernels/core/status.h"
#include "server/service/token.h"

namespace opmux::rpc {

using service::ReadSecret;

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadCredentials(
    const service::TlsFiles& files) {
  // gRPC would say no more of a bad file than that it cannot listen.
  OPMUX_ASSIGN_OR_RETURN(const service::TlsContext checked, service::LoadTls(files));
  if (checked == nullptr) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  auto& pair = options.pem_key_cert_pairs.emplace_back();
  OPMUX_ASSIGN_OR_RETURN(pair.cert_chain, ReadSecret("--tls_cert", files.cert));
  OPMUX_ASSIGN_OR_RETURN(pair.private_key, ReadSecret("--tls_key", files.key));
  if (!files.client_ca.empty()) {
    OPMUX_ASSIGN_OR_RETURN(options.pem_root_certs, ReadSecret("--tls_client_ca", files.client_ca));
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  return grpc::SslServerCredentials(options);
}

}  // namespace opmux::rpc

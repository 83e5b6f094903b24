#include "server/rpc/credentials.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "kernels/core/status.h"
#include "server/service/token.h"

namespace opmux::rpc {
namespace {

using service::ReadSecret;

// gRPC would say no more than that it cannot listen.
absl::Status CheckPem(const TlsFiles& files) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_server_method()),
                                                                  SSL_CTX_free);
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  const auto fail = [](const char* flag, const std::string& path, const char* what) {
    const char* reason = ERR_reason_error_string(ERR_get_error());
    return Invalid(flag, ": ", path, " is not ", what, reason == nullptr ? "" : ": ", reason);
  };
  if (SSL_CTX_use_certificate_chain_file(context.get(), files.cert.c_str()) != 1) {
    return fail("--tls_cert", files.cert, "a certificate chain in PEM");
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return fail("--tls_key", files.key, "that certificate's key, in PEM and without a password");
  }
  if (!files.client_ca.empty() &&
      SSL_CTX_load_verify_locations(context.get(), files.client_ca.c_str(), nullptr) != 1) {
    return fail("--tls_client_ca", files.client_ca, "a certificate in PEM");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadTls(const TlsFiles& files) {
  if (files.cert.empty() && files.key.empty() && files.client_ca.empty()) {
    return grpc::InsecureServerCredentials();
  }
  if (files.cert.empty() || files.key.empty()) {
    return Invalid("TLS needs both --tls_cert and --tls_key");
  }
  grpc::SslServerCredentialsOptions options;
  auto& pair = options.pem_key_cert_pairs.emplace_back();
  OPMUX_ASSIGN_OR_RETURN(pair.cert_chain, ReadSecret("--tls_cert", files.cert));
  OPMUX_ASSIGN_OR_RETURN(pair.private_key, ReadSecret("--tls_key", files.key));
  if (!files.client_ca.empty()) {
    OPMUX_ASSIGN_OR_RETURN(options.pem_root_certs, ReadSecret("--tls_client_ca", files.client_ca));
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  OPMUX_RETURN_IF_ERROR(CheckPem(files));
  return grpc::SslServerCredentials(options);
}

}  // namespace opmux::rpc

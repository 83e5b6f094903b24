#include "server/service/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "kernels/core/status.h"
#include "server/service/token.h"

namespace opmux::service {

absl::StatusOr<TlsContext> LoadTls(const TlsFiles& files) {
  if (files.cert.empty() && files.key.empty() && files.client_ca.empty()) {
    return TlsContext(nullptr, SSL_CTX_free);
  }
  if (files.cert.empty() || files.key.empty()) {
    return Invalid("TLS needs both --tls_cert and --tls_key");
  }
  for (const auto& [flag, path] :
       {std::pair("--tls_cert", files.cert), std::pair("--tls_key", files.key),
        std::pair("--tls_client_ca", files.client_ca)}) {
    // OpenSSL would not say why it cannot open a file.
    if (!path.empty()) OPMUX_RETURN_IF_ERROR(ReadSecret(flag, path).status());
  }
  TlsContext owner(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* context = owner.get();
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  const auto fail = [](const char* flag, const std::string& path, const char* what) {
    const char* reason = ERR_reason_error_string(ERR_get_error());
    return Invalid(flag, ": ", path, " is not ", what, reason == nullptr ? "" : ": ", reason);
  };
  if (SSL_CTX_use_certificate_chain_file(context, files.cert.c_str()) != 1) {
    return fail("--tls_cert", files.cert, "a certificate chain in PEM");
  }
  if (SSL_CTX_use_PrivateKey_file(context, files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return fail("--tls_key", files.key, "that certificate's key, in PEM and without a password");
  }
  if (files.client_ca.empty()) return owner;
  if (SSL_CTX_load_verify_locations(context, files.client_ca.c_str(), nullptr) != 1) {
    return fail("--tls_client_ca", files.client_ca, "a certificate in PEM");
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // Without a name for its sessions, OpenSSL fails a verified client that tries to resume one.
  constexpr std::array<unsigned char, 5> kName = {'o', 'p', 'm', 'u', 'x'};
  SSL_CTX_set_session_id_context(context, kName.data(), kName.size());
  return owner;
}

}  // namespace opmux::service

#include "client/cpp/endpoint.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace opmux::internal {
namespace {

constexpr absl::string_view kNothingRanType = "type.googleapis.com/opmux.v1.NothingRan";

constexpr const char* kBalancing = R"({
  "loadBalancingConfig": [{"round_robin": {}}],
  "healthCheckConfig": {"serviceName": ""},
  "methodConfig": [{
    "name": [{"service": "opmux.v1.DispatchService", "method": "ExecuteBatch"},
             {"service": "opmux.v1.DispatchService", "method": "ExecutePrepared"}],
    "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.05s", "maxBackoff": "1s",
                    "backoffMultiplier": 3, "retryableStatusCodes": ["UNAVAILABLE"]}}]})";

grpc::ChannelArguments ArgumentsFor(const ClientSettings& settings) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The daemon's --max_message decides.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  if (settings.balance) {
    arguments.SetServiceConfigJSON(kBalancing);
    arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, INT32_MAX);
  }
  return arguments;
}

// Nothing, without a path.
absl::Status ReadInto(std::string& text, const std::string& path, absl::string_view needed = "") {
  if (path.empty()) return absl::OkStatus();
  std::ifstream file(path, std::ios::binary);
  text.resize(1 << 20);
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  text.resize(file.gcount());
  if (!file.eof()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", path, ": ", file ? "it is too large" : std::strerror(errno)));
  }
  if (absl::StrContains(text, needed)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(path, " is not PEM with a ", needed));
}

bool SaysNothingRan(const grpc::Status& status) {
  v1::StatusDetails parsed;
  return parsed.ParseFromString(status.error_details()) &&
         std::any_of(parsed.details().begin(), parsed.details().end(),
                     [](const google::protobuf::Any& each) { return each.Is<v1::NothingRan>(); });
}

}  // namespace

absl::Status MakeStatus(int code, const std::string& message, bool nothing_ran) {
  absl::Status status(static_cast<absl::StatusCode>(code), message);
  if (nothing_ran) status.SetPayload(kNothingRanType, {});
  return status;
}

Endpoint::Endpoint(const ClientSettings& settings) : settings_(settings) {
  std::replace_if(settings_.name.begin(), settings_.name.end(), std::not_fn(absl::ascii_isprint),
                  '?');
  const auto credentials = LoadCredentials();
  fault_ = credentials.status();
  // Without credentials, gRPC gives a channel that sends nothing.
  channel_ = grpc::CreateCustomChannel(settings.address, credentials.value_or(nullptr),
                                       ArgumentsFor(settings));
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> Endpoint::LoadCredentials() {
  std::string text;
  if (absl::Status read = ReadInto(text, settings_.token_file); !read.ok()) return read;
  if (!settings_.token_file.empty()) {
    const auto token = absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
    if (token.empty() || !std::all_of(token.begin(), token.end(), absl::ascii_isgraph)) {
      return absl::InvalidArgumentError(settings_.token_file + " must hold one word of ASCII");
    }
    authorization_ = absl::StrCat("Bearer ", token);
  }
  const bool plain =
      settings_.tls_ca.empty() && settings_.client_cert.empty() && settings_.client_key.empty();
  if (plain || absl::StartsWith(settings_.address, "unix:")) {
    return grpc::InsecureChannelCredentials();
  }
  if (settings_.tls_ca.empty() || settings_.client_cert.empty() != settings_.client_key.empty()) {
    return absl::InvalidArgumentError("a client certificate needs its key, and the daemon's CA");
  }
  grpc::SslCredentialsOptions pem;
  absl::Status status = ReadInto(pem.pem_root_certs, settings_.tls_ca, "CERTIFICATE");
  status.Update(ReadInto(pem.pem_cert_chain, settings_.client_cert, "CERTIFICATE"));
  status.Update(ReadInto(pem.pem_private_key, settings_.client_key, "PRIVATE KEY"));
  if (!status.ok()) return status;
  return grpc::SslCredentials(pem);
}

absl::Status Endpoint::Check(bool writes_shared) const {
  if (!settings_.balance || !writes_shared) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "a client that balances may repeat a batch, so it cannot write to shared memory");
}

Endpoint::Deadline Endpoint::DeadlineOf(const CallOptions& options) {
  if (!options.timeout) return std::nullopt;
  return std::chrono::system_clock::now() + *options.timeout;
}

void Endpoint::Apply(Deadline deadline, grpc::ClientContext& context) const {
  if (deadline) context.set_deadline(*deadline);
  if (!settings_.name.empty()) context.AddMetadata("opmux-client", settings_.name);
  if (!authorization_.empty()) context.AddMetadata("authorization", authorization_);
}

void Endpoint::Start(const char* method, grpc::ClientContext& context,
                     const grpc::ByteBuffer& request, google::protobuf::MessageLite& reply,
                     grpc::Status& status, grpc::CompletionQueue& queue, void* tag) const {
  grpc::TemplatedGenericStub<grpc::ByteBuffer, google::protobuf::MessageLite> stub(channel_);
  const auto reader = stub.PrepareUnaryCall(&context, method, request, &queue);
  reader->StartCall();
  reader->Finish(&reply, &status, tag);  // The reader's memory belongs to the context.
}

absl::Status Endpoint::Translate(const grpc::Status& status) const {
  if (!fault_.ok()) return fault_;
  if (status.ok()) return absl::OkStatus();
  const bool nothing_ran = SaysNothingRan(status);
  if (status.error_code() == grpc::UNAVAILABLE && !nothing_ran &&
      channel_->GetState(false) != GRPC_CHANNEL_READY) {
    const std::string& why = status.error_message();
    absl::string_view hint;
    if (absl::StrContains(why, "Socket closed")) {
      hint = "; it may have stopped, want TLS or another certificate, or be at --max_connections";
    } else if (absl::StrContains(why, "empty address list") && !settings_.client_key.empty()) {
      hint = "; the client key must be that of its certificate, and have no password";
    }
    return absl::UnavailableError(
        absl::StrCat("cannot reach opmuxd at ", settings_.address, ": ", why, hint));
  }
  return MakeStatus(status.error_code(), status.error_message(), nothing_ran);
}

}  // namespace opmux::internal

bool opmux::NothingRan(const absl::Status& status) {
  return status.GetPayload(internal::kNothingRanType).has_value();
}

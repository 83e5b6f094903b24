#include "client/cpp/grpc_channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <unordered_set>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "opmux/v1/opmux.grpc.pb.h"

namespace opmux::internal {
namespace {

// In the order of Method.
constexpr std::array kPaths = {
    "/opmux.v1.DispatchService/ExecuteBatch",  "/opmux.v1.DispatchService/ExecutePrepared",
    "/opmux.v1.DispatchService/ExecuteStream", "/opmux.v1.DispatchService/RegisterOp",
    "/opmux.v1.DispatchService/LoadModel",     "/opmux.v1.DispatchService/UnregisterOp",
    "/opmux.v1.DispatchService/ListOps",       "/opmux.v1.DispatchService/GetStats",
    "/opmux.v1.DispatchService/ResetStats",    "/grpc.health.v1.Health/Check"};

// gRPC's server cancels the calls that come as it stops.
constexpr const char* kBalancing = R"({
  "loadBalancingConfig": [{"round_robin": {}}],
  "healthCheckConfig": {"serviceName": ""},
  "methodConfig": [{
    "name": [{"service": "opmux.v1.DispatchService", "method": "ExecuteBatch"},
             {"service": "opmux.v1.DispatchService", "method": "ExecutePrepared"}],
    "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.05s", "maxBackoff": "1s",
                    "backoffMultiplier": 3, "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]}}]})";

grpc::ChannelArguments ArgumentsFor(const ClientSettings& settings) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The daemon's --max_message decides.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  // A frozen daemon answers neither a ping nor a new connection, while a busy one does both.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 4000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 10'000);  // It is the time to connect.
  if (settings.balance) {
    arguments.SetServiceConfigJSON(kBalancing);
    arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, INT32_MAX);
  }
  return arguments;
}

bool SaysNothingRan(const grpc::Status& status) {
  v1::StatusDetails parsed;
  return parsed.ParseFromString(status.error_details()) &&
         std::any_of(parsed.details().begin(), parsed.details().end(),
                     [](const google::protobuf::Any& each) { return each.Is<v1::NothingRan>(); });
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> LoadCredentials(
    const ClientSettings& settings) {
  if (!UsesTls(settings)) return grpc::InsecureChannelCredentials();
  if (settings.tls_ca.empty() || settings.client_cert.empty() != settings.client_key.empty()) {
    return absl::InvalidArgumentError("a client certificate needs its key, and the daemon's CA");
  }
  grpc::SslCredentialsOptions pem;
  absl::Status status = ReadInto(pem.pem_root_certs, settings.tls_ca, "CERTIFICATE");
  status.Update(ReadInto(pem.pem_cert_chain, settings.client_cert, "CERTIFICATE"));
  status.Update(ReadInto(pem.pem_private_key, settings.client_key, "PRIVATE KEY"));
  if (!status.ok()) return status;
  return grpc::SslCredentials(pem);
}

// It shares the request's body.
grpc::ByteBuffer BufferOf(const Bytes& request) {
  using Owner = std::shared_ptr<const std::string>;
  const std::array slices = {
      grpc::Slice(
          const_cast<char*>(request.body->data()), request.body->size(),
          [](void* owner) { delete static_cast<Owner*>(owner); }, new Owner(request.body)),
      grpc::Slice(request.tail)};
  return {slices.data(), slices.size()};
}

}  // namespace

bool UsesTls(const ClientSettings& settings) {
  const bool plain =
      settings.tls_ca.empty() && settings.client_cert.empty() && settings.client_key.empty();
  return !plain && !absl::StartsWith(settings.address, "unix:");
}

template <class Request, class Response>
class GrpcChannel::Stream final : public Duplex {
 public:
  template <class Opener>
  Stream(std::shared_ptr<const GrpcChannel> channel, Deadline deadline, Opener open)
      : channel_(std::move(channel)) {
    channel_->Apply(deadline, context_);
    wire_ = (v1::DispatchService::Stub(channel_->channel_).*open)(&context_);
  }

  bool Write(const MessageLite& request) override {
    return wire_->Write(static_cast<const Request&>(request));
  }
  bool Read(MessageLite& reply) override { return wire_->Read(static_cast<Response*>(&reply)); }
  void FinishWriting() override { wire_->WritesDone(); }
  void Cancel() override { context_.TryCancel(); }
  absl::Status End() override { return channel_->Translate(wire_->Finish()); }

 private:
  const std::shared_ptr<const GrpcChannel> channel_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<Request, Response>> wire_;
};

// It polls a completion queue, because gRPC 1.51's callback API can leave a reply waiting for tens
// of milliseconds in an idle process.
class GrpcChannel::Queue final : public CallQueue {
 public:
  explicit Queue(std::shared_ptr<const GrpcChannel> channel) : channel_(std::move(channel)) {}

  bool Start(AsyncCall& call) override {
    const std::lock_guard lock(mutex_);
    if (closed_) return false;
    auto* flight = new Flight{std::move(call)};  // Serve takes it back.
    flights_.insert(flight);
    channel_->Start(flight->call, flight->context, flight->status, queue_, flight);
    return true;
  }

  void Serve() override {
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
      const std::unique_ptr<Flight> flight(static_cast<Flight*>(tag));
      {
        const std::lock_guard lock(mutex_);
        flights_.erase(flight.get());
      }
      flight->call.done(channel_->Translate(flight->status));
    }
  }

  void Close() override {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    for (Flight* flight : flights_) flight->context.TryCancel();
    queue_.Shutdown();
  }

 private:
  struct Flight {
    AsyncCall call;
    grpc::ClientContext context{};
    grpc::Status status;
  };

  const std::shared_ptr<const GrpcChannel> channel_;
  grpc::CompletionQueue queue_;

  std::mutex mutex_;  // Guards the rest.
  std::unordered_set<Flight*> flights_;
  bool closed_ = false;
};

GrpcChannel::GrpcChannel(ClientSettings settings, const std::string& token)
    : settings_(std::move(settings)), authorization_(token.empty() ? "" : "Bearer " + token) {
  const auto credentials = LoadCredentials(settings_);
  fault_ = credentials.status();
  // Without credentials, gRPC gives a channel that sends nothing.
  channel_ = grpc::CreateCustomChannel(settings_.address, credentials.value_or(nullptr),
                                       ArgumentsFor(settings_));
}

absl::Status GrpcChannel::Call(Method method, const Bytes& request, MessageLite& reply,
                               Deadline deadline) const {
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  grpc::Status status;
  Start({method, request, deadline, &reply}, context, status, queue, nullptr);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return Translate(status);
}

std::unique_ptr<Duplex> GrpcChannel::Open(Method method, Deadline deadline) const {
  using Stub = v1::DispatchService::Stub;
  if (method == Method::kLoadModel) {
    return std::make_unique<Stream<v1::LoadModelRequest, v1::LoadModelResponse>>(
        shared_from_this(), deadline, &Stub::LoadModel);
  }
  return std::make_unique<Stream<v1::ExecuteStreamRequest, v1::ExecuteStreamResponse>>(
      shared_from_this(), deadline, &Stub::ExecuteStream);
}

std::shared_ptr<CallQueue> GrpcChannel::NewQueue() const {
  return std::make_shared<Queue>(shared_from_this());
}

void GrpcChannel::Apply(Deadline deadline, grpc::ClientContext& context) const {
  if (deadline) context.set_deadline(*deadline);
  if (!settings_.name.empty()) context.AddMetadata("opmux-client", settings_.name);
  if (!authorization_.empty()) context.AddMetadata("authorization", authorization_);
}

void GrpcChannel::Start(const AsyncCall& call, grpc::ClientContext& context, grpc::Status& status,
                        grpc::CompletionQueue& queue, void* tag) const {
  Apply(call.deadline, context);
  grpc::TemplatedGenericStub<grpc::ByteBuffer, MessageLite> stub(channel_);
  const char* path = kPaths[static_cast<size_t>(call.method) - 1];
  const auto reader = stub.PrepareUnaryCall(&context, path, BufferOf(call.request), &queue);
  reader->StartCall();
  reader->Finish(call.reply, &status, tag);  // The reader's memory belongs to the context.
}

absl::Status GrpcChannel::Translate(const grpc::Status& status) const {
  if (!fault_.ok()) return fault_;
  if (status.ok()) return absl::OkStatus();
  const bool nothing_ran = SaysNothingRan(status);
  if (status.error_code() == grpc::UNAVAILABLE && !nothing_ran) {
    const std::string& why = status.error_message();
    absl::string_view hint;
    if (absl::StrContains(why, "Socket closed")) {
      hint = "; it may have stopped, or want TLS or another certificate";
    } else if (absl::StrContains(why, "empty address list") && !settings_.client_key.empty()) {
      hint = "; the client key must be that of its certificate, and have no password";
    }
    return Unreachable(settings_.address, absl::StrCat(why, hint), /*nothing_ran=*/false);
  }
  return MakeStatus(status.error_code(), status.error_message(), nothing_ran);
}

}  // namespace opmux::internal

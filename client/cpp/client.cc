#include "opmux/client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "opmux/v1/opmux.grpc.pb.h"

namespace opmux {
namespace {

namespace health = grpc::health::v1;
using Stub = v1::DispatchService::Stub;

std::shared_ptr<grpc::Channel> Connect(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The daemon's --max_message decides.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

void Apply(const CallOptions& options, grpc::ClientContext& context) {
  if (options.timeout) context.set_deadline(std::chrono::system_clock::now() + *options.timeout);
}

}  // namespace

struct Client::Connection {
  explicit Connection(const std::string& to)
      : address(to), channel(Connect(to)), dispatch(channel), health(channel) {}

  template <class S, class Request, class Response>
  absl::StatusOr<Response> Call(S& stub,
                                grpc::Status (S::*method)(grpc::ClientContext*, const Request&,
                                                          Response*),
                                const Request& request, const CallOptions& options) {
    grpc::ClientContext context;
    Apply(options, context);
    Response response;
    const grpc::Status status = (stub.*method)(&context, request, &response);
    if (status.ok()) return response;
    return Translate(status);
  }

  absl::Status Translate(const grpc::Status& status) const {
    const auto code = static_cast<absl::StatusCode>(status.error_code());
    if (code == absl::StatusCode::kUnavailable && channel->GetState(false) != GRPC_CHANNEL_READY) {
      return absl::UnavailableError(
          absl::StrCat("cannot reach opmuxd at ", address, ": ", status.error_message()));
    }
    return absl::Status(code, status.error_message());
  }

  const std::string address;
  const std::shared_ptr<grpc::Channel> channel;
  Stub dispatch;
  health::Health::Stub health;
};

std::string DefaultAddress() {
  const char* address = std::getenv("OPMUX_ADDRESS");
  return address != nullptr && *address != '\0' ? address : "127.0.0.1:7470";
}

Client::Client(const std::string& address) : connection_(std::make_shared<Connection>(address)) {}

const std::shared_ptr<grpc::Channel>& Client::channel() const { return connection_->channel; }

absl::StatusOr<v1::ExecuteBatchResponse> Client::Execute(const v1::ExecuteBatchRequest& request,
                                                         const CallOptions& options) const {
  return connection_->Call(connection_->dispatch, &Stub::ExecuteBatch, request, options);
}

absl::Status Client::Execute(const PreparedBatch& batch, v1::ExecuteBatchResponse& response,
                             const CallOptions& options) const {
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  Apply(options, context);
  grpc::TemplatedGenericStub<grpc::ByteBuffer, v1::ExecuteBatchResponse> stub(channel());
  const auto call = stub.PrepareUnaryCall(&context, "/opmux.v1.DispatchService/ExecuteBatch",
                                          grpc::ByteBuffer(&batch.bytes_, 1), &queue);
  grpc::Status status;
  call->StartCall();
  call->Finish(&response, &status, nullptr);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return connection_->Translate(status);
}

std::unique_ptr<BatchStream> Client::OpenStream(const CallOptions& options) const {
  std::unique_ptr<BatchStream> stream(new BatchStream);
  Apply(options, stream->context_);
  stream->wire_ = connection_->dispatch.ExecuteStream(&stream->context_);
  return stream;
}

absl::Status Client::RegisterOp(v1::OpDefinition definition, const CallOptions& options) const {
  v1::RegisterOpRequest request;
  *request.mutable_definition() = std::move(definition);
  return connection_->Call(connection_->dispatch, &Stub::RegisterOp, request, options).status();
}

absl::Status Client::UnregisterOp(const std::string& name, const std::string& version,
                                  const CallOptions& options) const {
  v1::UnregisterOpRequest request;
  request.set_name(name);
  request.set_version(version);
  return connection_->Call(connection_->dispatch, &Stub::UnregisterOp, request, options).status();
}

absl::StatusOr<v1::Tensor> Client::Run(const std::string& op, std::vector<v1::Tensor> inputs,
                                       const OpAttrs& attrs, const CallOptions& options) const {
  absl::StatusOr<v1::ExecuteBatchResponse> response =
      Execute(OneOp(op, std::move(inputs), attrs), options);
  if (!response.ok()) return response.status();
  if (response->results_size() != 1) return absl::InternalError("the reply has no single result");
  return TensorOf(std::move(*response->mutable_results(0)));
}

absl::StatusOr<v1::ListOpsResponse> Client::ListOps(const std::string& name,
                                                    const CallOptions& options) const {
  v1::ListOpsRequest request;
  request.set_name(name);
  return connection_->Call(connection_->dispatch, &Stub::ListOps, request, options);
}

absl::StatusOr<v1::GetStatsResponse> Client::GetStats(const CallOptions& options) const {
  return connection_->Call(connection_->dispatch, &Stub::GetStats, v1::GetStatsRequest(), options);
}

absl::Status Client::ResetStats(bool clear_caches, const CallOptions& options) const {
  v1::ResetStatsRequest request;
  request.set_clear_caches(clear_caches);
  return connection_->Call(connection_->dispatch, &Stub::ResetStats, request, options).status();
}

absl::Status Client::CheckHealth(const CallOptions& options) const {
  const absl::StatusOr<health::HealthCheckResponse> response = connection_->Call(
      connection_->health, &health::Health::Stub::Check, health::HealthCheckRequest(), options);
  if (!response.ok()) return response.status();
  if (response->status() == health::HealthCheckResponse::SERVING) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "opmuxd is ", health::HealthCheckResponse::ServingStatus_Name(response->status())));
}

}  // namespace opmux

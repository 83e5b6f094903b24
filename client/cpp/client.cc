#include "opmux/client.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/cpp/async_calls.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/model_loader.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "opmux/v1/opmux.grpc.pb.h"

namespace opmux {
namespace {

namespace health = grpc::health::v1;
using Stub = v1::DispatchService::Stub;

bool WritesShared(const v1::ExecuteBatchRequest& request) {
  return std::any_of(request.outputs().begin(), request.outputs().end(),
                     [](const v1::Output& output) { return output.has_shared(); });
}

ClientSettings At(const std::string& address) {
  ClientSettings settings;
  settings.address = address;
  return settings;
}

template <class Batch>
std::future<BatchReply> Promise(const Client& client, const Batch& batch,
                                const CallOptions& options) {
  // Shared, because a std::function must be copyable.
  const auto promise = std::make_shared<std::promise<BatchReply>>();
  std::future<BatchReply> future = promise->get_future();
  client.ExecuteAsync(
      batch, [promise](BatchReply reply) { promise->set_value(std::move(reply)); }, options);
  return future;
}

}  // namespace

struct Client::Connection {
  explicit Connection(const ClientSettings& settings)
      : endpoint(settings),
        dispatch(endpoint.channel()),
        health(endpoint.channel()),
        async(endpoint) {}

  template <class S, class Request, class Response>
  absl::StatusOr<Response> Call(S& stub,
                                grpc::Status (S::*method)(grpc::ClientContext*, const Request&,
                                                          Response*),
                                const Request& request, const CallOptions& options) {
    grpc::ClientContext context;
    endpoint.Apply(internal::Endpoint::DeadlineOf(options), context);
    Response response;
    const grpc::Status status = (stub.*method)(&context, request, &response);
    if (status.ok()) return response;
    return endpoint.Translate(status);
  }

  absl::Status Finish(internal::PreparedRun& run, const CallOptions& options) const {
    const internal::Endpoint::Deadline deadline = internal::Endpoint::DeadlineOf(options);
    grpc::CompletionQueue queue;
    grpc::Status status;
    do {
      grpc::ClientContext context;
      endpoint.Apply(deadline, context);
      endpoint.Start(run.method(), context, run.Request(), run.reply(), status, queue, nullptr);
      void* tag = nullptr;
      bool ok = false;
      queue.Next(&tag, &ok);
    } while (status.ok() && !run.Finish());
    return endpoint.Translate(status);
  }

  const internal::Endpoint endpoint;
  Stub dispatch;
  health::Health::Stub health;
  internal::AsyncCalls async;  // Last, so that the callbacks which it waits for can use the rest.
};

Client::Client(const std::string& address) : Client(At(address)) {}

Client::Client(const ClientSettings& settings)
    : connection_(std::make_shared<Connection>(settings)) {}

const std::shared_ptr<grpc::Channel>& Client::channel() const {
  return connection_->endpoint.channel();
}

absl::StatusOr<v1::ExecuteBatchResponse> Client::Execute(const v1::ExecuteBatchRequest& request,
                                                         const CallOptions& options) const {
  if (absl::Status allowed = connection_->endpoint.Check(WritesShared(request)); !allowed.ok())
    return allowed;
  return connection_->Call(connection_->dispatch, &Stub::ExecuteBatch, request, options);
}

absl::Status Client::Execute(const PreparedBatch& batch, v1::ExecuteBatchResponse& response,
                             const CallOptions& options) const {
  internal::PreparedRun run(batch.state_, connection_->endpoint);
  absl::Status status = connection_->endpoint.Check(batch.state_->writes_shared());
  if (status.ok()) status = connection_->Finish(run, options);
  if (status.ok()) run.MoveResponseTo(response);
  return status;
}

absl::Status Client::Execute(const PreparedBatch& batch, const CallOptions& options) const {
  if (!batch.state_->writes_only_shared()) {
    return absl::InvalidArgumentError(
        "the batch has results that do not go to shared memory; pass a response for them");
  }
  internal::PreparedRun run(batch.state_, connection_->endpoint);
  absl::Status status = connection_->endpoint.Check(/*writes_shared=*/true);
  if (status.ok()) status = connection_->Finish(run, options);
  return status.ok() ? run.FirstError() : status;
}

void Client::ExecuteAsync(const v1::ExecuteBatchRequest& request, BatchCallback done,
                          const CallOptions& options) const {
  if (absl::Status allowed = connection_->endpoint.Check(WritesShared(request)); !allowed.ok())
    return done(allowed);
  grpc::ByteBuffer bytes;
  bool owned = false;
  const grpc::Status written =
      grpc::SerializationTraits<v1::ExecuteBatchRequest>::Serialize(request, &bytes, &owned);
  if (!written.ok()) return done(connection_->endpoint.Translate(written));
  connection_->async.Start(bytes, std::move(done), options);
}

void Client::ExecuteAsync(const PreparedBatch& batch, BatchCallback done,
                          const CallOptions& options) const {
  if (absl::Status allowed = connection_->endpoint.Check(batch.state_->writes_shared());
      !allowed.ok())
    return done(allowed);
  connection_->async.Start(batch.state_, std::move(done), options);
}

std::future<BatchReply> Client::Submit(const v1::ExecuteBatchRequest& request,
                                       const CallOptions& options) const {
  return Promise(*this, request, options);
}

std::future<BatchReply> Client::Submit(const PreparedBatch& batch,
                                       const CallOptions& options) const {
  return Promise(*this, batch, options);
}

std::unique_ptr<BatchStream> Client::OpenStream(const CallOptions& options) const {
  std::unique_ptr<BatchStream> stream(new BatchStream);
  connection_->endpoint.Apply(internal::Endpoint::DeadlineOf(options), stream->context_);
  stream->wire_ = connection_->dispatch.ExecuteStream(&stream->context_);
  return stream;
}

absl::Status Client::RegisterOp(v1::OpDefinition definition, const CallOptions& options) const {
  v1::RegisterOpRequest request;
  *request.mutable_definition() = std::move(definition);
  return connection_->Call(connection_->dispatch, &Stub::RegisterOp, request, options).status();
}

absl::StatusOr<RegisteredModel> Client::RegisterModel(const std::string& name,
                                                      const std::string& path,
                                                      const ModelOptions& options) const {
  return internal::LoadOnnx(connection_->endpoint, connection_->dispatch, name, path, options);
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

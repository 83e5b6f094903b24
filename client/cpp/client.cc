#include "opmux/client.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/cpp/async_calls.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/link.h"
#include "client/cpp/model_loader.h"
#include "grpc/health/v1/health.pb.h"

namespace opmux {
namespace {

namespace health = grpc::health::v1;
using internal::Bytes;
using internal::DeadlineOf;
using internal::Method;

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
      : endpoint(std::make_shared<internal::Endpoint>(settings)) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  ~Connection() {
    if (async != nullptr && !async->inherited()) async->Close();
  }

  template <class Response>
  absl::StatusOr<Response> Call(Method method, const internal::MessageLite& request,
                                const CallOptions& options) const {
    Response response;
    absl::Status status = endpoint->Call(method, Bytes::Of(request), response, DeadlineOf(options));
    if (status.ok()) return response;
    return status;
  }

  absl::Status Finish(internal::PreparedRun& run, const CallOptions& options) const {
    const internal::Deadline deadline = DeadlineOf(options);
    absl::Status status;
    do {
      status = endpoint->Call(run.method(), run.Request(), run.reply(), deadline);
    } while (status.ok() && !run.Finish());
    return status;
  }

  // A forked child gets its own. Its parent's stay as they are, since their threads hold them.
  std::shared_ptr<internal::AsyncCalls> Async() {
    std::shared_ptr<internal::AsyncCalls> inherited;
    const std::lock_guard lock(internal::ForkMutex());
    if (async == nullptr || async->inherited()) {
      inherited = std::exchange(async, std::make_shared<internal::AsyncCalls>(endpoint));
    }
    return async;
  }

  const std::shared_ptr<internal::Endpoint> endpoint;
  std::shared_ptr<internal::AsyncCalls> async;  // Guarded by ForkMutex.
};

Client::Client(const std::string& address) : Client(At(address)) {}

Client::Client(const ClientSettings& settings)
    : connection_(std::make_shared<Connection>(settings)) {}

const std::shared_ptr<grpc::Channel>& Client::channel() const {
  return connection_->endpoint->grpc().channel();
}

const std::string& Client::memory_socket() const { return connection_->endpoint->memory_socket(); }

absl::StatusOr<v1::ExecuteBatchResponse> Client::Execute(const v1::ExecuteBatchRequest& request,
                                                         const CallOptions& options) const {
  if (absl::Status allowed = connection_->endpoint->Check(WritesShared(request)); !allowed.ok())
    return allowed;
  return connection_->Call<v1::ExecuteBatchResponse>(Method::kExecuteBatch, request, options);
}

absl::Status Client::Execute(const PreparedBatch& batch, v1::ExecuteBatchResponse& response,
                             const CallOptions& options) const {
  internal::PreparedRun run(batch.state_, connection_->endpoint->balances());
  absl::Status status = connection_->endpoint->Check(batch.state_->writes_shared());
  if (status.ok()) status = connection_->Finish(run, options);
  if (status.ok()) run.MoveResponseTo(response);
  return status;
}

absl::Status Client::Execute(const PreparedBatch& batch, const CallOptions& options) const {
  if (!batch.state_->writes_only_shared()) {
    return absl::InvalidArgumentError(
        "the batch has results that do not go to shared memory; pass a response for them");
  }
  internal::PreparedRun run(batch.state_, connection_->endpoint->balances());
  absl::Status status = connection_->endpoint->Check(/*writes_shared=*/true);
  if (status.ok()) status = connection_->Finish(run, options);
  return status.ok() ? run.FirstError() : status;
}

void Client::ExecuteAsync(const v1::ExecuteBatchRequest& request, BatchCallback done,
                          const CallOptions& options) const {
  if (absl::Status allowed = connection_->endpoint->Check(WritesShared(request)); !allowed.ok())
    return done(allowed);
  connection_->Async()->Start(Bytes::Of(request), std::move(done), DeadlineOf(options));
}

void Client::ExecuteAsync(const PreparedBatch& batch, BatchCallback done,
                          const CallOptions& options) const {
  if (absl::Status allowed = connection_->endpoint->Check(batch.state_->writes_shared());
      !allowed.ok())
    return done(allowed);
  connection_->Async()->Start(
      std::make_shared<internal::PreparedRun>(batch.state_, connection_->endpoint->balances()),
      std::move(done), DeadlineOf(options));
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
  return std::unique_ptr<BatchStream>(
      new BatchStream(connection_->endpoint->Open(Method::kExecuteStream, DeadlineOf(options))));
}

absl::Status Client::RegisterOp(v1::OpDefinition definition, const CallOptions& options) const {
  v1::RegisterOpRequest request;
  *request.mutable_definition() = std::move(definition);
  return connection_->Call<v1::RegisterOpResponse>(Method::kRegisterOp, request, options).status();
}

absl::StatusOr<RegisteredModel> Client::RegisterModel(const std::string& name,
                                                      const std::string& path,
                                                      const ModelOptions& options) const {
  return internal::LoadOnnx(*connection_->endpoint, name, path, options);
}

absl::Status Client::UnregisterOp(const std::string& name, const std::string& version,
                                  const CallOptions& options) const {
  v1::UnregisterOpRequest request;
  request.set_name(name);
  request.set_version(version);
  return connection_->Call<v1::UnregisterOpResponse>(Method::kUnregisterOp, request, options)
      .status();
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
  return connection_->Call<v1::ListOpsResponse>(Method::kListOps, request, options);
}

absl::StatusOr<v1::GetStatsResponse> Client::GetStats(const CallOptions& options) const {
  return connection_->Call<v1::GetStatsResponse>(Method::kGetStats, v1::GetStatsRequest(), options);
}

absl::Status Client::ResetStats(bool clear_caches, const CallOptions& options) const {
  v1::ResetStatsRequest request;
  request.set_clear_caches(clear_caches);
  return connection_->Call<v1::ResetStatsResponse>(Method::kResetStats, request, options).status();
}

absl::Status Client::CheckHealth(const CallOptions& options) const {
  const absl::StatusOr<health::HealthCheckResponse> response =
      connection_->Call<health::HealthCheckResponse>(Method::kHealth, health::HealthCheckRequest(),
                                                     options);
  if (internal::IsBusy(response.status())) return absl::OkStatus();
  if (!response.ok()) return response.status();
  if (response->status() == health::HealthCheckResponse::SERVING) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "opmuxd is ", health::HealthCheckResponse::ServingStatus_Name(response->status())));
}

}  // namespace opmux

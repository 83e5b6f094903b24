#include "server/rpc/health.h"

#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "kernels/core/status.h"
#include "server/rpc/bytes.h"
#include "server/rpc/quick_call.h"
#include "server/wire/scan.h"

namespace opmux::rpc {
namespace {

using Generated = grpc::health::v1::Health;
using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;
using Service = Generated::WithRawMethod_Check<Generated::WithRawMethod_Watch<Generated::Service>>;

bool Known(const HealthCheckRequest& request) {
  return request.service().empty() || request.service() == "opmux.v1.DispatchService";
}

absl::Cord Report(HealthCheckResponse::ServingStatus status) {
  HealthCheckResponse response;
  response.set_status(status);
  return absl::Cord(response.SerializeAsString());
}

class WatchCall;

struct Watchers {
  std::mutex mutex;  // Guards the rest.
  bool serving = true;
  absl::flat_hash_set<WatchCall*> waiting;  // Whoever removes a call from here finishes it.
};

class WatchCall final : public Call {
 public:
  WatchCall(Queue& queue, Service& service, Watchers& watchers)
      : Call(queue), service_(service), watchers_(watchers) {}

  void SayGoodbye() {
    writer_.WriteAndFinish(ToBuffer(Report(HealthCheckResponse::NOT_SERVING)), {},
                           {grpc::UNAVAILABLE, "the daemon is shutting down"}, finish_tag());
  }

 private:
  void Request(void* tag) override {
    service_.RequestWatch(&context_, &request_, &writer_, queue_.events.get(), queue_.events.get(),
                          tag);
  }

  void OnStart() override {
    Offer(std::make_shared<WatchCall>(queue_, service_, watchers_));
    HealthCheckRequest request;
    if (const absl::Status status = wire::ParseSmall(TakeBytes(request_), request); !status.ok()) {
      return writer_.Finish(ToGrpc(status), finish_tag());
    }
    const std::lock_guard lock(watchers_.mutex);
    if (!watchers_.serving) return SayGoodbye();
    writer_.Write(ToBuffer(Report(Known(request) ? HealthCheckResponse::SERVING
                                                 : HealthCheckResponse::SERVICE_UNKNOWN)),
                  write_tag());
  }

  void OnWritten(bool ok) override {
    if (!ok || cancelled_) return writer_.Finish(grpc::Status::CANCELLED, finish_tag());
    const std::lock_guard lock(watchers_.mutex);
    if (!watchers_.serving) return SayGoodbye();
    watchers_.waiting.insert(this);
  }

  void OnCancelled() override {
    cancelled_ = true;
    const std::lock_guard lock(watchers_.mutex);
    if (watchers_.waiting.erase(this) > 0) writer_.Finish(grpc::Status::CANCELLED, finish_tag());
  }

  Service& service_;
  Watchers& watchers_;
  grpc::ServerAsyncWriter<grpc::ByteBuffer> writer_{&context_};
  bool cancelled_ = false;
};

class QueueHealth final : public Health {
 public:
  grpc::Service& methods() override { return service_; }

  void Serve(Queue& queue) override {
    check_.Serve(queue);
    Call::Offer(std::make_shared<WatchCall>(queue, service_, watchers_));
  }

  void StopServing() override {
    const std::lock_guard lock(watchers_.mutex);
    watchers_.serving = false;
    for (WatchCall* call : std::exchange(watchers_.waiting, {})) call->SayGoodbye();
  }

 private:
  absl::StatusOr<absl::Cord> Check(const grpc::ServerContext&, const absl::Cord& bytes) {
    HealthCheckRequest request;
    OPMUX_RETURN_IF_ERROR(wire::ParseSmall(bytes, request));
    if (!Known(request)) {
      return absl::NotFoundError(absl::StrCat("there is no service ", Quote(request.service())));
    }
    const std::lock_guard lock(watchers_.mutex);
    return Report(watchers_.serving ? HealthCheckResponse::SERVING
                                    : HealthCheckResponse::NOT_SERVING);
  }

  Service service_;
  Watchers watchers_;
  const QuickMethod check_ = {std::bind_front(&Service::RequestCheck, &service_),
                              std::bind_front(&QueueHealth::Check, this)};
};

}  // namespace

std::unique_ptr<Health> Health::Make() { return std::make_unique<QueueHealth>(); }

}  // namespace opmux::rpc

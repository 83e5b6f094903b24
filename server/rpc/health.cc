#include "server/rpc/health.h"

#include "grpc/health/v1/health.pb.h"
#include "kernels/core/status.h"
#include "server/rpc/dispatch/service.h"
#include "server/wire/scan.h"

namespace opmux::rpc {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

bool Known(const HealthCheckRequest& request) {
  return request.service().empty() || request.service() == DispatchService::kName;
}

absl::Cord Encode(HealthCheckResponse::ServingStatus status) {
  HealthCheckResponse response;
  response.set_status(status);
  return absl::Cord(response.SerializeAsString());
}

}  // namespace

class Health::WatchCall final : public Call {
 public:
  WatchCall(Queue& queue, Health& health) : Call(queue, health.watch_), health_(health) {}

  void SayGoodbye() {
    Finish(Encode(HealthCheckResponse::NOT_SERVING),
           absl::UnavailableError("the daemon is shutting down"));
  }

 private:
  void OnStart() override {
    Offer(std::make_shared<WatchCall>(queue_, health_));
    Read(Inflow::Size::kSmall);
  }

  void OnRead(std::optional<absl::Cord> bytes) override {
    OweReply();
    HealthCheckRequest request;
    const absl::Status status = bytes ? wire::ParseSmall(*bytes, request) : NoRequest();
    if (!status.ok()) return Finish(status);
    const std::lock_guard lock(health_.mutex_);
    if (!health_.serving_) return SayGoodbye();
    Write(Encode(Known(request) ? HealthCheckResponse::SERVING
                                : HealthCheckResponse::SERVICE_UNKNOWN));
  }

  void OnWritten(bool ok) override {
    if (!ok || cancelled_) return Finish(absl::CancelledError());
    const std::lock_guard lock(health_.mutex_);
    if (!health_.serving_) return SayGoodbye();
    health_.waiting_.insert(this);
  }

  void OnCancelled() override {
    cancelled_ = true;
    const std::lock_guard lock(health_.mutex_);
    if (health_.waiting_.erase(this) > 0) Finish(absl::CancelledError());
  }

  Health& health_;
  bool cancelled_ = false;
};

Health::Health(Methods& methods)
    : check_(QuickMethod::ForAnyone(methods.Declare(kName, "Check"),
                                    std::bind_front(&Health::Check, this))),
      watch_(methods.Declare(kName, "Watch")) {}

void Health::Serve(Queue& queue) {
  check_.Serve(queue);
  Call::Offer(std::make_shared<WatchCall>(queue, *this));
}

absl::Cord Health::Report() {
  const std::lock_guard lock(mutex_);
  return Encode(serving_ ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING);
}

void Health::StopServing() {
  const std::lock_guard lock(mutex_);
  serving_ = false;
  for (WatchCall* call : std::exchange(waiting_, {})) call->SayGoodbye();
}

absl::StatusOr<absl::Cord> Health::Check(const absl::Cord& bytes) {
  HealthCheckRequest request;
  OPMUX_RETURN_IF_ERROR(wire::ParseSmall(bytes, request));
  if (Known(request)) return Report();
  return absl::NotFoundError(absl::StrCat("there is no service ", Quote(request.service())));
}

}  // namespace opmux::rpc

#include "server/rpc/dispatch/service.h"

#include <chrono>

#include "opmux/v1/opmux.grpc.pb.h"
#include "server/rpc/dispatch/execute_call.h"
#include "server/rpc/dispatch/stream_call.h"
#include "server/rpc/quick_call.h"
#include "server/wire/describe.h"

namespace opmux::rpc {
namespace {

using metrics::Method;
using G = v1::DispatchService;
using RawService = G::WithRawMethod_ExecuteBatch<
    G::WithRawMethod_ExecutePrepared<G::WithRawMethod_ExecuteStream<G::WithRawMethod_RegisterOp<
        G::WithRawMethod_LoadModel<G::WithRawMethod_UnregisterOp<G::WithRawMethod_ListOps<
            G::WithRawMethod_GetStats<G::WithRawMethod_ResetStats<G::Service>>>>>>>>>;

class QueueService final : public DispatchService, RawService {
 public:
  QueueService(const Registry& registry, const Daemon& daemon)
      : registry_(registry), daemon_(daemon) {
    Add(Method::kUnregisterOp, &RawService::RequestUnregisterOp,
        Typed<v1::UnregisterOpRequest>([this](const v1::UnregisterOpRequest& request)
                                           -> absl::StatusOr<v1::UnregisterOpResponse> {
          OPMUX_ASSIGN_OR_RETURN(const Version version, Version::Parse(request.version()));
          OPMUX_RETURN_IF_ERROR(daemon_.engine.catalog().Unregister(request.name(), version));
          return v1::UnregisterOpResponse();
        }));
    Add(Method::kListOps, &RawService::RequestListOps,
        Typed<v1::ListOpsRequest>([this](const v1::ListOpsRequest& request) {
          return wire::DescribeOps(*registry_.snapshot(), request.name());
        }));
    Add(Method::kGetStats, &RawService::RequestGetStats,
        Typed<v1::GetStatsRequest>([this](const v1::GetStatsRequest&) {
          v1::GetStatsResponse stats = wire::DescribeStats(
              metrics::Stats::Read(daemon_.counters, daemon_.engine.ReadGauges()));
          stats.set_uptime_seconds(
              std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count());
          return absl::StatusOr<v1::GetStatsResponse>(std::move(stats));
        }));
    Add(Method::kResetStats, &RawService::RequestResetStats,
        Typed<v1::ResetStatsRequest>([this](const v1::ResetStatsRequest& request) {
          if (request.clear_caches()) daemon_.engine.ClearCaches();
          daemon_.counters.Reset();
          daemon_.engine.clients().Reset();
          return absl::StatusOr<v1::ResetStatsResponse>(v1::ResetStatsResponse());
        }));
  }

  grpc::Service& service() override { return *this; }

  void Serve(Queue& queue) override {
    // Each call offers its successor, and gRPC holds further ones until then.
    constexpr int kWaitingForBatches = 8;
    for (int i = 0; i < kWaitingForBatches; ++i) {
      ServeUnary(queue, daemon_, execute_, wire::Envelope::kBatch);
      ServeUnary(queue, daemon_, execute_prepared_, wire::Envelope::kPrepared);
    }
    ServeUnary(queue, daemon_, register_, wire::Envelope::kRegister);
    streams_.Serve(queue);
    loads_.Serve(queue);
    for (const QuickMethod& method : quick_) method.Serve(queue);
  }

  void EndStreams() override {
    streams_.EndAll();
    loads_.EndAll();
  }

 private:
  template <class Request>
  UnaryCall::Requester Bound(Request request) {
    return std::bind_front(request, static_cast<RawService*>(this));
  }

  template <class Request, class Answer>
  void Add(Method method, Request request, Answer answer) {
    const auto guarded = [this, method, answer](
                             const grpc::ServerContext& context,
                             const absl::Cord& bytes) -> absl::StatusOr<absl::Cord> {
      OPMUX_ASSIGN_OR_RETURN(const auto caller, daemon_.Admit(context, method));
      absl::StatusOr<absl::Cord> reply = answer(context, bytes);
      daemon_.log.Record({method, *caller, reply.status(), reply.status()});
      return reply;
    };
    quick_.push_back({Bound(request), guarded});
  }

  const Registry& registry_;
  const Daemon daemon_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  const UnaryCall::Requester execute_ = Bound(&RawService::RequestExecuteBatch);
  const UnaryCall::Requester execute_prepared_ = Bound(&RawService::RequestExecutePrepared);
  const UnaryCall::Requester register_ = Bound(&RawService::RequestRegisterOp);
  StreamMethod streams_{
      daemon_, wire::Envelope::kStream,
      std::bind_front(&RawService::RequestExecuteStream, static_cast<RawService*>(this))};
  StreamMethod loads_{
      daemon_, wire::Envelope::kLoad,
      std::bind_front(&RawService::RequestLoadModel, static_cast<RawService*>(this))};
  std::vector<QuickMethod> quick_;
};

}  // namespace

std::unique_ptr<DispatchService> DispatchService::Make(const Registry& registry,
                                                       const Daemon& daemon) {
  return std::make_unique<QueueService>(registry, daemon);
}

}  // namespace opmux::rpc

#include "server/rpc/dispatch_service.h"

#include "opmux/v1/opmux.grpc.pb.h"
#include "server/rpc/describe.h"
#include "server/rpc/execute_call.h"
#include "server/rpc/quick_call.h"

namespace opmux::rpc {
namespace {

using metrics::Method;
using G = v1::DispatchService;
using RawService = G::WithRawMethod_ExecuteBatch<
    G::WithRawMethod_RegisterOp<G::WithRawMethod_UnregisterOp<G::WithRawMethod_ListOps<
        G::WithRawMethod_GetStats<G::WithRawMethod_ResetStats<G::Service>>>>>>;

absl::StatusOr<grpc::ByteBuffer> NoComposites(grpc::ByteBuffer& /*request*/) {
  return absl::UnimplementedError("this daemon has no composite ops; send their ops in each batch");
}

class QueueService final : public DispatchService, RawService {
 public:
  QueueService(const Registry& registry, Engine& engine, metrics::Counters& counters,
               int64_t max_message)
      : registry_(registry),
        engine_(engine),
        counters_(counters),
        execute_{Bound(&RawService::RequestExecuteBatch), engine, counters, max_message} {
    Add(Method::kRegisterOp, &RawService::RequestRegisterOp, NoComposites);
    Add(Method::kUnregisterOp, &RawService::RequestUnregisterOp, NoComposites);
    Add(Method::kListOps, &RawService::RequestListOps,
        Typed<v1::ListOpsRequest>([this](const v1::ListOpsRequest& request) {
          return DescribeOps(*registry_.snapshot(), request.name());
        }));
    Add(Method::kGetStats, &RawService::RequestGetStats,
        Typed<v1::GetStatsRequest>([this](const v1::GetStatsRequest&) {
          return absl::StatusOr<v1::GetStatsResponse>(
              DescribeStats(metrics::Stats::Read(counters_, engine_.ReadGauges())));
        }));
    Add(Method::kResetStats, &RawService::RequestResetStats,
        Typed<v1::ResetStatsRequest>([this](const v1::ResetStatsRequest& request) {
          if (request.clear_caches()) engine_.ClearCaches();
          counters_.Reset();
          return absl::StatusOr<v1::ResetStatsResponse>(v1::ResetStatsResponse());
        }));
  }

  grpc::Service& service() override { return *this; }

  void Serve(Queue& queue) override {
    // Each call offers its successor, and gRPC holds further ones until then.
    constexpr int kWaitingForBatches = 8;
    for (int i = 0; i < kWaitingForBatches; ++i) execute_.Serve(queue);
    for (const QuickMethod& method : quick_) method.Serve(queue);
  }

 private:
  grpc::Status ExecuteStream(
      grpc::ServerContext* /*context*/,
      grpc::ServerReaderWriter<v1::ExecuteStreamResponse, v1::ExecuteStreamRequest>* /*stream*/)
      override {
    counters_.CountRequest(Method::kExecuteStream, absl::StatusCode::kUnimplemented);
    return {grpc::UNIMPLEMENTED, "this daemon has no streams; use ExecuteBatch"};
  }

  template <class Request>
  UnaryCall::Requester Bound(Request request) {
    return std::bind_front(request, static_cast<RawService*>(this));
  }

  template <class Request, class Answer>
  void Add(Method method, Request request, Answer answer) {
    quick_.push_back({Bound(request), [this, method, answer](grpc::ByteBuffer& bytes) {
                        absl::StatusOr<grpc::ByteBuffer> reply = answer(bytes);
                        counters_.CountRequest(method, reply.status().code());
                        return reply;
                      }});
  }

  const Registry& registry_;
  Engine& engine_;
  metrics::Counters& counters_;
  const ExecuteMethod execute_;
  std::vector<QuickMethod> quick_;
};

}  // namespace

std::unique_ptr<DispatchService> DispatchService::Make(const Registry& registry, Engine& engine,
                                                       metrics::Counters& counters,
                                                       int64_t max_message) {
  return std::make_unique<QueueService>(registry, engine, counters, max_message);
}

}  // namespace opmux::rpc

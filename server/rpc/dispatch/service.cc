#include "server/rpc/dispatch/service.h"

#include "opmux/v1/opmux.grpc.pb.h"
#include "server/rpc/dispatch/execute_call.h"
#include "server/rpc/dispatch/stream_call.h"
#include "server/rpc/quick_call.h"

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
  explicit QueueService(service::Daemon& daemon) : daemon_(daemon) {
    Add(Method::kUnregisterOp, &RawService::RequestUnregisterOp);
    Add(Method::kListOps, &RawService::RequestListOps);
    Add(Method::kGetStats, &RawService::RequestGetStats);
    Add(Method::kResetStats, &RawService::RequestResetStats);
  }

  grpc::Service& methods() override { return *this; }

  void Serve(Queue& queue) override {
    for (int i = 0; i < kWaitingCalls; ++i) {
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

  template <class Request>
  void Add(Method method, Request request) {
    const auto answer = [this, method](const grpc::ServerContext& context,
                                       const absl::Cord& bytes) -> absl::StatusOr<absl::Cord> {
      OPMUX_ASSIGN_OR_RETURN(const auto caller, Admit(daemon_, context, method));
      return daemon_.Answer(method, *caller, bytes);
    };
    quick_.push_back({Bound(request), answer});
  }

  service::Daemon& daemon_;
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

std::unique_ptr<DispatchService> DispatchService::Make(service::Daemon& daemon) {
  return std::make_unique<QueueService>(daemon);
}

}  // namespace opmux::rpc

#include "server/rpc/quick_call.h"

#include "kernels/core/status.h"

namespace opmux::rpc {
namespace {

class QuickCall final : public Call {
 public:
  QuickCall(Queue& queue, const QuickMethod& method)
      : Call(queue, method.requester), method_(method) {}

 private:
  void OnStart() override {
    method_.Serve(queue_);
    answer_ = method_.admit(context_);
    answer_.ok() ? Read(Inflow::Size::kSmall) : Finish(answer_.status());
  }

  void OnRead(std::optional<absl::Cord> request) override {
    OweReply();
    FinishUnary(request ? (*answer_)(*request) : NoRequest());
  }

  const QuickMethod& method_;
  absl::StatusOr<QuickMethod::Answer> answer_;
};

}  // namespace

QuickMethod QuickMethod::ForAnyone(const Requester& requester, const Answer& answer) {
  return {requester, [answer](const grpc::ServerContext&) { return answer; }};
}

QuickMethod QuickMethod::ForCallers(const Requester& requester, service::Daemon& daemon,
                                    metrics::Method method, const AnswerTo& answer) {
  const auto admit = [&daemon, method,
                      answer](const grpc::ServerContext& context) -> absl::StatusOr<Answer> {
    OPMUX_ASSIGN_OR_RETURN(const auto caller, Admit(daemon, context, method));
    return [answer, caller](const absl::Cord& request) { return answer(*caller, request); };
  };
  return {requester, admit};
}

void QuickMethod::Serve(Queue& queue) const {
  Call::Offer(std::make_shared<QuickCall>(queue, *this));
}

}  // namespace opmux::rpc

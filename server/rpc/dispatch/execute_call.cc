#include "server/rpc/dispatch/execute_call.h"

namespace opmux::rpc {
namespace {

class ExecuteCall final : public UnaryCall, public service::Exchange {
 public:
  ExecuteCall(Queue& queue, service::Daemon& daemon, const Requester& requester,
              wire::Envelope envelope)
      : UnaryCall(queue, requester), Exchange(daemon, envelope) {}

 private:
  void OnStart() override {
    auto client = Admit(daemon_, context_, method());
    if (client.ok()) {
      StartEngineCall(*this, {{self(), this}, *std::move(client)}, request_, context_, queue_);
    } else {
      request_.Clear();
      Finish(client.status());
    }
    ServeUnary(queue_, daemon_, requester_, envelope_);
  }

  void OnCancelled() override { Cancel(); }
  void Reply(const absl::StatusOr<absl::Cord>& reply) override { Finish(reply); }
};

}  // namespace

void ServeUnary(Queue& queue, service::Daemon& daemon, const UnaryCall::Requester& requester,
                wire::Envelope envelope) {
  Call::Offer(std::make_shared<ExecuteCall>(queue, daemon, requester, envelope));
}

}  // namespace opmux::rpc

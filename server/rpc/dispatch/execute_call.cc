#include "server/rpc/dispatch/execute_call.h"

namespace opmux::rpc {
namespace {

class ExecuteCall final : public UnaryCall, public Exchange {
 public:
  ExecuteCall(Queue& queue, const Daemon& daemon, const Requester& requester,
              wire::Envelope envelope)
      : UnaryCall(queue, requester), Exchange(daemon, envelope) {}

 private:
  void OnStart() override {
    auto client = daemon_.Admit(context_, method());
    if (client.ok()) {
      Start({{self(), this}, *std::move(client)}, request_, context_, queue_);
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

void ServeUnary(Queue& queue, const Daemon& daemon, const UnaryCall::Requester& requester,
                wire::Envelope envelope) {
  Call::Offer(std::make_shared<ExecuteCall>(queue, daemon, requester, envelope));
}

}  // namespace opmux::rpc

// The unary methods whose requests go to the engine.
#pragma once

#include "server/rpc/caller.h"

namespace opmux::rpc {

// It outlives its calls. `Protocol` is the service::EngineCall of the method's protocol, which
// leaves only Reply to be written, and is made of the `Arguments`.
template <class Protocol, class... Arguments>
class EngineMethod {
 public:
  EngineMethod(const Requester& requester, metrics::Method method, Arguments... arguments)
      : requester_(requester), method_(method), arguments_(arguments...) {}

  // Waits for calls on `queue`. Each offers its successor, and gRPC holds further clients until
  // then.
  void Serve(Queue& queue) const {
    constexpr int kWaitingCalls = 8;
    for (int i = 0; i < kWaitingCalls; ++i) Offer(queue);
  }

 private:
  class UnaryCall final : public Call, public Protocol {
   public:
    UnaryCall(Queue& queue, const EngineMethod& method, Arguments... arguments)
        : Call(queue, method.requester_), Protocol(arguments...), owner_(method) {}

   private:
    void OnStart() override {
      caller_ = Admit(this->daemon_, context_, owner_.method_);
      caller_.ok() ? Read(Inflow::Size::kAny) : Finish(caller_.status());
      owner_.Offer(queue_);
    }

    void OnRead(std::optional<absl::Cord> request) override {
      if (!request) return Finish(NoRequest());
      if (cancelled_) return Finish(absl::CancelledError());
      OweReply();
      StartEngineCall(*this, {{self(), this}, *std::move(caller_)}, *std::move(request), context_,
                      queue_);
    }

    void OnRefused(const absl::Status& why) override {
      Finish(this->daemon_.Refuse(owner_.method_, **caller_, why));
    }

    void OnCancelled() override {
      cancelled_ = true;
      this->Cancel();
    }

    void Reply(const absl::StatusOr<absl::Cord>& reply) override { FinishUnary(reply); }

    const EngineMethod& owner_;
    absl::StatusOr<std::shared_ptr<metrics::Client>> caller_;
    bool cancelled_ = false;
  };

  void Offer(Queue& queue) const {
    const auto make = [&](Arguments... arguments) {
      return std::make_shared<UnaryCall>(queue, *this, arguments...);
    };
    Call::Offer(std::apply(make, arguments_));
  }

  const Requester& requester_;
  const metrics::Method method_;
  const std::tuple<Arguments...> arguments_;
};

}  // namespace opmux::rpc

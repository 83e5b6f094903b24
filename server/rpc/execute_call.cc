#include "server/rpc/execute_call.h"

#include "server/rpc/decode.h"
#include "server/rpc/quick_call.h"

namespace opmux::rpc {
namespace {

// `Derived` is the class of the call, which is a `JobKind` too.
template <class Derived, class JobKind>
class JobCall : public UnaryCall, public JobKind {
 protected:
  JobCall(Queue& queue, const Daemon& daemon, const Requester& requester, auto kind)
      : UnaryCall(queue, requester), JobKind(daemon, kind) {}

 private:
  void OnStart() final {
    auto caller = this->daemon_.Admit(context_, this->method());
    if (caller.ok()) {
      this->Start({self(), this}, *std::move(caller), request_, context_, queue_);
    } else {
      request_.Clear();
      Finish(caller.status());
    }
    Offer(std::make_shared<Derived>(queue_, this->daemon_, requester_));
  }

  void OnCancelled() final { this->daemon_.engine.Cancel(*this); }
};

class ExecuteCall final : public JobCall<ExecuteCall, BatchJob> {
 public:
  ExecuteCall(Queue& queue, const Daemon& daemon, const Requester& requester)
      : JobCall(queue, daemon, requester, Envelope::kBatch) {}

 private:
  void Reply(absl::StatusOr<Outcome> outcome) override {
    const absl::StatusOr<grpc::ByteBuffer> reply = Serialize(outcome);
    Count(reply.status(), outcome);
    Finish(reply);
  }
};

// A definition can hold large constants, so it takes a batch's way: within the memory budget, and
// on a worker.
class RegisterCall final : public JobCall<RegisterCall, WireJob> {
 public:
  RegisterCall(Queue& queue, const Daemon& daemon, const Requester& requester)
      : JobCall(queue, daemon, requester, metrics::Method::kRegisterOp) {}

 private:
  absl::Status Decode(const Payload& /*payload*/, const Regions& regions, Batch& batch,
                      Hold hold) override {
    OPMUX_ASSIGN_OR_RETURN(const auto* request,
                           ParseInto<v1::RegisterOpRequest>(batch, bytes_, hold));
    OPMUX_ASSIGN_OR_RETURN(batch.definitions.emplace_back(),
                           rpc::Decode(request->definition(), regions));
    batch.registers = true;
    return absl::OkStatus();
  }

  absl::StatusOr<double> ReplyBytes(const Batch& /*batch*/, const Plan& /*plan*/) const override {
    return 0;
  }

  void Reply(absl::StatusOr<Outcome> outcome) override {
    Count(outcome.status(), outcome);
    if (!outcome.ok()) return Finish(outcome.status());
    Finish(rpc::Serialize(v1::RegisterOpResponse()));
  }
};

}  // namespace

void ServeExecuteBatch(Queue& queue, const Daemon& daemon, const UnaryCall::Requester& requester) {
  Call::Offer(std::make_shared<ExecuteCall>(queue, daemon, requester));
}

void ServeRegisterOp(Queue& queue, const Daemon& daemon, const UnaryCall::Requester& requester) {
  Call::Offer(std::make_shared<RegisterCall>(queue, daemon, requester));
}

}  // namespace opmux::rpc

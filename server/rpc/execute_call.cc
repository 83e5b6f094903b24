#include "server/rpc/execute_call.h"

#include "server/rpc/decode.h"
#include "server/rpc/quick_call.h"

namespace opmux::rpc {
namespace {

class ExecuteCall final : public UnaryCall, public BatchJob {
 public:
  ExecuteCall(Queue& queue, const Daemon& daemon, const Requester& requester)
      : UnaryCall(queue, requester), BatchJob(daemon, Envelope::kBatch) {}

 private:
  void OnStart() override {
    Start({self(), this}, request_, context_, queue_);
    ServeExecuteBatch(queue_, daemon_, requester_);
  }

  void OnCancelled() override { daemon_.engine.Cancel(*this); }

  void Reply(absl::StatusOr<Outcome> outcome) override {
    const absl::StatusOr<grpc::ByteBuffer> reply = Serialize(outcome);
    Count(reply.status());
    Finish(reply);
  }
};

// A definition can hold large constants, so it takes a batch's way: within the memory budget, and
// on a worker.
class RegisterCall final : public UnaryCall, public WireJob {
 public:
  RegisterCall(Queue& queue, const Daemon& daemon, const Requester& requester)
      : UnaryCall(queue, requester), WireJob(daemon, metrics::Method::kRegisterOp) {}

 private:
  void OnStart() override {
    Start({self(), this}, request_, context_, queue_);
    ServeRegisterOp(queue_, daemon_, requester_);
  }

  void OnCancelled() override { daemon_.engine.Cancel(*this); }

  absl::Status Decode(const Payload& /*payload*/, const Regions& regions, Batch& batch,
                      Reservation& memory) override {
    OPMUX_ASSIGN_OR_RETURN(const auto* request,
                           ParseInto<v1::RegisterOpRequest>(batch, bytes_, memory));
    OPMUX_ASSIGN_OR_RETURN(batch.definitions.emplace_back(),
                           rpc::Decode(request->definition(), regions));
    batch.registers = true;
    return absl::OkStatus();
  }

  absl::StatusOr<double> ReplyBytes(const Batch& /*batch*/, const Plan& /*plan*/) const override {
    return 0;
  }

  void Reply(absl::StatusOr<Outcome> outcome) override {
    Count(outcome.status());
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

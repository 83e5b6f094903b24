#include "server/rpc/execute_call.h"

#include "kernels/core/status.h"
#include "server/rpc/decode.h"
#include "server/rpc/encode.h"
#include "server/rpc/wire_scan.h"
#include "server/rpc/wire_split.h"

namespace opmux::rpc {
namespace {

struct ParsedRequest {
  google::protobuf::Arena arena;
  v1::ExecuteBatchRequest* message =
      google::protobuf::Arena::CreateMessage<v1::ExecuteBatchRequest>(&arena);
};

class ExecuteCall final : public UnaryCall, public Job {
 public:
  ExecuteCall(Queue& queue, const ExecuteMethod& method)
      : UnaryCall(queue, method.requester), method_(method) {}

 private:
  void OnStart() override {
    arrival_ = Clock::now();
    wire_bytes_ = static_cast<int64_t>(request_.Length());
    if (const auto deadline = context_.deadline(); deadline != decltype(deadline)::max()) {
      const Duration left = deadline - std::chrono::system_clock::now();
      cancellation().set_deadline(arrival_ + std::min(left, Time::max() - arrival_));
    }
    queue_.lone_batches = queue_.polling || queue_.unsent > 1 ? 0 : queue_.lone_batches + 1;
    // Looking for further calls takes a system call, which a lone client need seldom pay for.
    queue_.polling = queue_.lone_batches < 16 || queue_.lone_batches % 8 == 0;
    method_.engine.Submit({self(), this}, queue_.polling ? Caller::kPolling : Caller::kWaiting);
    method_.Serve(queue_);
  }

  void OnCancelled() override { method_.engine.Cancel(*this); }

  int64_t wire_bytes() const override { return wire_bytes_; }

  bool Split(std::string& signature, InputData& data) const override {
    return rpc::Split(request_, signature, data);
  }

  absl::Status Decode(Batch& batch, Reservation& memory) override {
    OPMUX_ASSIGN_OR_RETURN(const int64_t parsed_bytes,
                           Scan(request_, *v1::ExecuteBatchRequest::descriptor()));
    OPMUX_RETURN_IF_ERROR(memory.Hold(parsed_bytes));
    const auto parsed = std::make_shared<ParsedRequest>();
    OPMUX_RETURN_IF_ERROR(Parse(request_, *parsed->message));
    request_.Clear();
    memory.Drop(wire_bytes_);
    return rpc::Decode({parsed, parsed->message}, batch);
  }

  absl::StatusOr<double> ReplyBytes(const Batch& batch, const Plan& plan) const override {
    const ReplySize size = ReplySize::Of(plan, batch.readable, batch.explain);
    OPMUX_RETURN_IF_ERROR(CheckFits(size.least_on_wire));
    return size.most_memory;
  }

  void Reply(absl::StatusOr<Outcome> outcome) override {
    const absl::StatusOr<grpc::ByteBuffer> reply = Serialize(outcome);
    method_.counters.CountRequest(metrics::Method::kExecuteBatch, reply.status().code());
    method_.counters.request_seconds.Observe(ToSeconds(Clock::now() - arrival_));
    Finish(reply);
  }

  absl::StatusOr<grpc::ByteBuffer> Serialize(const absl::StatusOr<Outcome>& outcome) const {
    OPMUX_RETURN_IF_ERROR(outcome.status());
    if (batch().readable) {
      for (const Outcome::Result& result : outcome->results) {
        method_.counters[metrics::Event::kReadableElement].Add(result.tensor.type.elements());
      }
    }
    try {
      grpc::ByteBuffer bytes = Encode(*outcome, batch().readable);
      OPMUX_RETURN_IF_ERROR(CheckFits(static_cast<double>(bytes.Length())));
      return bytes;
    } catch (const std::bad_alloc&) {
      return absl::ResourceExhaustedError("the system has no memory left for the reply");
    }
  }

  absl::Status CheckFits(double reply_bytes) const {
    const auto limit = static_cast<double>(method_.max_message);
    if (reply_bytes <= limit) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat("the reply would take ", FormatBytes(reply_bytes), ", but a message may have ",
                     FormatBytes(limit), "; ask for less, or raise --max_message"));
  }

  const ExecuteMethod& method_;
  Time arrival_;
  int64_t wire_bytes_ = 0;
};

}  // namespace

void ExecuteMethod::Serve(Queue& queue) const {
  Call::Offer(std::make_shared<ExecuteCall>(queue, *this));
}

}  // namespace opmux::rpc

#include "server/rpc/batch_job.h"

#include "server/rpc/decode.h"
#include "server/rpc/encode.h"

namespace opmux::rpc {

using metrics::Method;

void WireJob::Start(std::shared_ptr<Job> self, std::shared_ptr<metrics::Client> caller,
                    grpc::ByteBuffer& request, const grpc::ServerContext& context, Queue& queue) {
  arrival_ = Clock::now();
  client = std::move(caller);
  bytes_.Swap(&request);
  wire_bytes_ = static_cast<int64_t>(bytes_.Length());
  if (const auto deadline = context.deadline(); deadline != decltype(deadline)::max()) {
    const Duration left = deadline - std::chrono::system_clock::now();
    cancellation().set_deadline(arrival_ + std::min(left, Time::max() - arrival_));
  }
  queue.lone_batches = queue.polling || queue.unsent > 1 ? 0 : queue.lone_batches + 1;
  // Looking for further calls takes a system call, which a lone client need seldom pay for.
  queue.polling = queue.lone_batches < 16 || queue.lone_batches % 8 == 0;
  daemon_.engine.Submit(std::move(self), queue.polling ? Caller::kPolling : Caller::kWaiting);
}

void WireJob::Count(const absl::Status& status, const absl::StatusOr<Outcome>& outcome) const {
  const Duration time = Clock::now() - arrival_;
  const absl::Status* result = &status;
  for (size_t i = 0; outcome.ok() && result->ok() && i < outcome->results.size(); ++i) {
    result = &outcome->results[i].fault.status;
  }
  daemon_.log.Record({method_, *client, status, *result, time});
  if (method_ != Method::kRegisterOp) daemon_.counters.request_seconds.Observe(ToSeconds(time));
}

BatchJob::BatchJob(const Daemon& daemon, Envelope envelope)
    : WireJob(daemon,
              envelope == Envelope::kBatch ? Method::kExecuteBatch : Method::kExecuteStream),
      envelope_(envelope) {}

absl::StatusOr<absl::string_view> BatchJob::Split(Payload& payload, BufferPool& pool) {
  OPMUX_ASSIGN_OR_RETURN(skeleton_, daemon_.splits->Split(bytes_, envelope_, pool, payload));
  bytes_.Clear();
  constexpr size_t kLongestWorthHashing = 16 << 20;
  if (skeleton_->signature.size() > kLongestWorthHashing) return "";
  return absl::string_view(skeleton_->signature);
}

absl::Status BatchJob::Decode(const Payload& payload, const Regions& regions, Batch& batch,
                              Hold hold) {
  if (envelope_ == Envelope::kBatch) {
    OPMUX_ASSIGN_OR_RETURN(const auto* request,
                           ParseInto<v1::ExecuteBatchRequest>(batch, Message(), hold));
    return rpc::Decode(*request, payload, regions, batch);
  }
  OPMUX_ASSIGN_OR_RETURN(const auto* request,
                         ParseInto<v1::ExecuteStreamRequest>(batch, Message(), hold));
  batch.release.assign(request->release().begin(), request->release().end());
  return rpc::Decode(request->batch(), payload, regions, batch);
}

absl::StatusOr<double> BatchJob::ReplyBytes(const Batch& batch, const Plan& plan) const {
  const ReplySize size = ReplySize::Of(plan, batch.readable, batch.explain);
  OPMUX_RETURN_IF_ERROR(CheckFits(size.least_on_wire));
  return size.most_memory;
}

absl::StatusOr<grpc::ByteBuffer> BatchJob::Serialize(const absl::StatusOr<Outcome>& outcome) const {
  OPMUX_RETURN_IF_ERROR(outcome.status());
  const bool readable = planned()->batch.readable;
  for (size_t i = 0; readable && i < outcome->results.size(); ++i) {
    const Outcome::Result& result = outcome->results[i];
    if (result.destination != Destination::kReply) continue;
    daemon_.counters[metrics::Event::kReadableElement].Add(result.tensor.type.elements());
  }
  try {
    grpc::ByteBuffer bytes = Encode(*outcome, readable, envelope_);
    OPMUX_RETURN_IF_ERROR(CheckFits(static_cast<double>(bytes.Length())));
    return bytes;
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the system has no memory left for the reply");
  }
}

absl::Status BatchJob::CheckFits(double reply_bytes) const {
  const auto limit = static_cast<double>(daemon_.max_message);
  if (reply_bytes <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the reply would take ", FormatBytes(reply_bytes), ", but a message may have ",
                   FormatBytes(limit), "; ask for less, or raise --max_message"));
}

}  // namespace opmux::rpc

#include "server/rpc/call.h"

#include "server/rpc/bytes.h"
#include "server/wire/encode.h"

namespace opmux::rpc {

grpc::Status ToGrpc(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  return {static_cast<grpc::StatusCode>(status.raw_code()), std::string(status.message()),
          wire::EncodeDetails(status)};
}

absl::Status NoRequest() { return absl::InvalidArgumentError("the call ended without a request"); }

void Call::Offer(std::shared_ptr<Call> call) {
  Call& offered = *call;
  offered.self_ = std::move(call);
  offered.context_.AsyncNotifyWhenDone(&offered.done_);
  offered.requester_(&offered.context_, &offered.wire_, offered.queue_.events.get(),
                     &offered.started_);
}

void Call::Deliver(void* tag, bool ok) {
  const auto [call, kind] = *static_cast<Tag*>(tag);
  switch (kind) {
    case Kind::kStarted:
      if (ok) {
        call->traffic_ = call->queue_.traffic.Find(call->context_.peer());
        return call->OnStart();
      }
      call->last_events_ = 1;  // The server is shutting down, and no other tag will come.
      break;
    case Kind::kRead:
      call->EndRead(ok);
      break;
    case Kind::kWritten:
      return call->OnWritten(ok);
    case Kind::kFinished:
      if (call->owes_reply_) --call->queue_.unsent;
      break;
    case Kind::kDone:
      if (call->traffic_ != nullptr) call->LeaveTraffic();
      if (call->context_.IsCancelled()) call->OnCancelled();
      break;
  }
  if (--call->last_events_ == 0) std::exchange(call->self_, nullptr).reset();
}

void Call::Read(Inflow::Size size) {
  ++last_events_;
  const bool stream = size == Inflow::Size::kStream;
  const bool first = std::exchange(size_, size) != size;
  if (traffic_ != nullptr) {
    if (size == Inflow::Size::kAny) ++traffic_->unary_reads;
    if (stream && first) ++traffic_->streams;
    if (stream) Listen();
  }
  if (!stream || traffic_ != nullptr) watched_ = queue_.inflow.Begin(*this, size);
  wire_.Read(&request_, &read_);
}

Inflow::Heard Call::Listen() {
  if (traffic_ == nullptr) return {Inflow::Whose::kUnknown, 0};
  const int64_t bytes_before = std::exchange(seen_bytes_, traffic_->unexplained());
  const int64_t other_reads = traffic_->unary_reads - (size_ == Inflow::Size::kAny ? 1 : 0);
  const int64_t other_streams = traffic_->streams - (size_ == Inflow::Size::kStream ? 1 : 0);
  const int64_t upsets_before = std::exchange(seen_upsets_, traffic_->upsets.load());
  if (other_reads > 0 || seen_upsets_ != upsets_before) return {Inflow::Whose::kUnknown, 0};
  return {other_streams > 0 ? Inflow::Whose::kAnyStream : Inflow::Whose::kOwn,
          seen_bytes_ - bytes_before};
}

void Call::LeaveTraffic() {
  if (size_ == Inflow::Size::kStream) {
    --traffic_->streams;
  } else if (was_read_) {
    return;
  }
  ++traffic_->upsets;
}

void Call::EndRead(bool ok) {
  was_read_ = ok;
  if (traffic_ != nullptr) {
    if (ok) traffic_->NoteRequest(static_cast<int64_t>(request_.Length()));
    if (size_ == Inflow::Size::kAny) --traffic_->unary_reads;
  }
  if (watched_) queue_.inflow.End(*std::exchange(watched_, std::nullopt));
  if (refused_) return request_.Clear();
  OnRead(ok ? std::optional(TakeBytes(request_)) : std::nullopt);
}

void Call::Refuse(const absl::Status& why) {
  watched_.reset();
  refused_ = true;
  OnRefused(why);
}

void Call::OweReply() {
  owes_reply_ = true;
  ++queue_.unsent;
}

void Call::Write(const absl::Cord& reply) { wire_.Write(ToBuffer(reply), &written_); }

void Call::Finish(const absl::Status& status) { wire_.Finish(ToGrpc(status), &finished_); }

void Call::Finish(const absl::Cord& last_reply, const absl::Status& status) {
  wire_.WriteAndFinish(ToBuffer(last_reply), {}, ToGrpc(status), &finished_);
}

}  // namespace opmux::rpc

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
        if (call->traffic_ != nullptr) ++call->traffic_->open_calls;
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
      if (call->traffic_ != nullptr) {
        ++call->traffic_->ended_calls;
        --call->traffic_->open_calls;
      }
      if (call->context_.IsCancelled()) call->OnCancelled();
      break;
  }
  if (--call->last_events_ == 0) std::exchange(call->self_, nullptr).reset();
}

void Call::Read(Inflow::Size size) {
  ++last_events_;
  const bool stream = size == Inflow::Size::kStream;
  if (stream && traffic_ != nullptr) Listen();
  if (!stream || traffic_ != nullptr) watched_ = queue_.inflow.Begin(*this, size);
  wire_.Read(&request_, &read_);
}

Inflow::Sign Call::Listen() {
  constexpr int64_t kMoreThanPings = 4096;
  const int64_t bytes_before = std::exchange(seen_bytes_, traffic_->received());
  const bool shared = traffic_->open_calls > 1;
  const int64_t calls_before = std::exchange(seen_calls_, traffic_->ended_calls.load());
  if (shared || seen_calls_ != calls_before) return Inflow::Sign::kUnclear;
  return seen_bytes_ - bytes_before > kMoreThanPings ? Inflow::Sign::kReceiving
                                                     : Inflow::Sign::kSilent;
}

void Call::EndRead(bool ok) {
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

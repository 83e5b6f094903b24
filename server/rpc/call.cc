#include "server/rpc/call.h"

#include "server/rpc/bytes.h"
#include "server/wire/encode.h"

namespace opmux::rpc {

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.raw_code()), std::string(status.message()),
          wire::EncodeDetails(status)};
}

void Call::Offer(std::shared_ptr<Call> call) {
  Call& offered = *call;
  offered.self_ = std::move(call);
  offered.context_.AsyncNotifyWhenDone(&offered.done_);
  offered.Request(&offered.started_);
}

void Call::Deliver(void* tag, bool ok) {
  const auto [call, kind] = *static_cast<Tag*>(tag);
  switch (kind) {
    case Kind::kStarted:
      if (ok) {
        ++call->queue_.unsent;
        return call->OnStart();
      }
      call->last_events_ = 1;  // The server is shutting down, and no other tag will come.
      break;
    case Kind::kRead:
      call->OnRead(ok);
      break;
    case Kind::kWritten:
      return call->OnWritten(ok);
    case Kind::kFinished:
      --call->queue_.unsent;
      break;
    case Kind::kDone:
      if (call->context_.IsCancelled()) call->OnCancelled();
      break;
  }
  if (--call->last_events_ == 0) std::exchange(call->self_, nullptr).reset();
}

void UnaryCall::Request(void* tag) {
  requester_(&context_, &request_, &writer_, queue_.events.get(), queue_.events.get(), tag);
}

void UnaryCall::Finish(const absl::StatusOr<absl::Cord>& reply) {
  if (reply.ok()) return writer_.Finish(ToBuffer(*reply), grpc::Status::OK, finish_tag());
  writer_.FinishWithError(ToGrpc(reply.status()), finish_tag());
}

}  // namespace opmux::rpc

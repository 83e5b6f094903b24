#include "opmux/stream.h"

#include "client/cpp/channel.h"

namespace opmux {

BatchStream::BatchStream(absl::StatusOr<std::unique_ptr<internal::Duplex>> call)
    : end_(call.status()) {
  if (call.ok()) call_ = *std::move(call);
}

BatchStream::~BatchStream() {
  if (call_ != nullptr) call_->Cancel();
  while (!ended()) Receive().IgnoreError();
}

bool BatchStream::Send(const v1::ExecuteStreamRequest& request) {
  return call_ != nullptr && call_->Write(request);
}

absl::StatusOr<v1::ExecuteBatchResponse> BatchStream::Receive() {
  if (ended()) return end_;
  v1::ExecuteStreamResponse response;
  if (!call_->Read(response)) {
    end_ = call_->End();
    end_.Update(absl::UnavailableError("the stream has ended"));
    return end_;
  }
  if (response.error().code() == 0) return std::move(*response.mutable_batch());
  return internal::MakeStatus(response.error().code(), response.error().message(),
                              response.error().nothing_ran());
}

absl::StatusOr<v1::ExecuteBatchResponse> BatchStream::Execute(
    const v1::ExecuteStreamRequest& request) {
  if (!ended()) Send(request);
  return Receive();
}

}  // namespace opmux

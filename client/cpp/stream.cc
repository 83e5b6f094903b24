#include "opmux/stream.h"

#include "client/cpp/endpoint.h"

namespace opmux {

BatchStream::~BatchStream() {
  context_.TryCancel();
  while (!ended()) Receive().IgnoreError();
}

bool BatchStream::Send(const v1::ExecuteStreamRequest& request) { return wire_->Write(request); }

absl::StatusOr<v1::ExecuteBatchResponse> BatchStream::Receive() {
  if (ended()) return end_;
  v1::ExecuteStreamResponse response;
  if (!wire_->Read(&response)) {
    const grpc::Status status = wire_->Finish();
    end_ = status.ok() ? absl::UnavailableError("the stream has ended")
                       : absl::Status(static_cast<absl::StatusCode>(status.error_code()),
                                      status.error_message());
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

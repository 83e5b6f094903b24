// Unary methods that are answered at once, on the network thread.
#pragma once

#include "kernels/core/status.h"
#include "server/rpc/call.h"
#include "server/rpc/wire_scan.h"

namespace opmux::rpc {

// For requests that have no reason to be large.
absl::Status ParseSmall(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

grpc::ByteBuffer Serialize(const google::protobuf::Message& message);

struct QuickMethod {
  // Waits for calls on `queue`. The method outlives them.
  void Serve(Queue& queue) const;

  UnaryCall::Requester requester;
  std::function<absl::StatusOr<grpc::ByteBuffer>(const grpc::ServerContext&,
                                                 grpc::ByteBuffer& request)>
      answer;
};

// Adapts a function from a Request to a StatusOr of some message.
template <class Request, class Handler>
auto Typed(Handler handler) {
  return [handler](const grpc::ServerContext&,
                   grpc::ByteBuffer& bytes) -> absl::StatusOr<grpc::ByteBuffer> {
    Request request;
    OPMUX_RETURN_IF_ERROR(ParseSmall(bytes, request));
    OPMUX_ASSIGN_OR_RETURN(const auto response, handler(request));
    return Serialize(response);
  };
}

}  // namespace opmux::rpc

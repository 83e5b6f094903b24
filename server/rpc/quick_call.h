// Unary methods that are answered at once, on the network thread.
#pragma once

#include "kernels/core/status.h"
#include "server/rpc/call.h"
#include "server/wire/scan.h"

namespace opmux::rpc {

absl::Cord Serialize(const google::protobuf::Message& message);

struct QuickMethod {
  // Waits for calls on `queue`. The method outlives them.
  void Serve(Queue& queue) const;

  UnaryCall::Requester requester;
  std::function<absl::StatusOr<absl::Cord>(const grpc::ServerContext&, const absl::Cord& request)>
      answer;
};

// Adapts a function from a Request to a StatusOr of some message.
template <class Request, class Handler>
auto Typed(Handler handler) {
  return
      [handler](const grpc::ServerContext&, const absl::Cord& bytes) -> absl::StatusOr<absl::Cord> {
        Request request;
        OPMUX_RETURN_IF_ERROR(wire::ParseSmall(bytes, request));
        OPMUX_ASSIGN_OR_RETURN(const auto response, handler(request));
        return Serialize(response);
      };
}

}  // namespace opmux::rpc

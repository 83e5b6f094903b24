// Unary methods that are answered at once, on the network thread.
#pragma once

#include "server/rpc/call.h"

namespace opmux::rpc {

struct QuickMethod {
  // Waits for calls on `queue`. The method outlives them.
  void Serve(Queue& queue) const;

  UnaryCall::Requester requester;
  std::function<absl::StatusOr<absl::Cord>(const grpc::ServerContext&, const absl::Cord& request)>
      answer;
};

}  // namespace opmux::rpc

// The daemon's gRPC methods, as gRPC sees them: each is a stream of raw bytes in both directions.
//
// On the wire a unary call is such a stream too. gRPC would receive a unary method's whole request
// before the daemon could look at its token, while a stream's request waits until it is read.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <deque>

#include "server/rpc/call.h"

namespace opmux::rpc {

class Methods final : public grpc::Service {
 public:
  // To be called before the server starts. The result lasts as long as this.
  const Requester& Declare(absl::string_view service, absl::string_view method);

 private:
  std::deque<std::string> paths_;  // gRPC keeps pointers to them.
  std::deque<Requester> requesters_;
};

}  // namespace opmux::rpc

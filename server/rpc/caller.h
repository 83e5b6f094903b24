// Who a gRPC call is from, and how it is handed to the engine.
#pragma once

#include "server/rpc/call.h"
#include "server/service/engine_call.h"

namespace opmux::rpc {

// The caller, by the name that it gives or else by its address, if it has the token. A refusal has
// been logged and counted.
absl::StatusOr<std::shared_ptr<metrics::Client>> Admit(service::Daemon& daemon,
                                                       const grpc::ServerContext& context,
                                                       metrics::Method method);

// Starts the call with its deadline. On the queue's thread.
void StartEngineCall(service::EngineCall& call, Caller caller, absl::Cord request,
                     const grpc::ServerContext& context, Queue& queue);

}  // namespace opmux::rpc

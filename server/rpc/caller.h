// Who a gRPC call is from, and how it is handed to the engine.
#pragma once

#include "server/rpc/call.h"
#include "server/service/engine_call.h"

namespace opmux::rpc {

// How many calls of a busy method wait for a client. Each offers its successor, and gRPC holds
// further clients until then.
inline constexpr int kWaitingCalls = 8;

// The caller, by the name that it gives or else by its address, if it has the token. A refusal has
// been logged and counted.
absl::StatusOr<std::shared_ptr<metrics::Client>> Admit(service::Daemon& daemon,
                                                       const grpc::ServerContext& context,
                                                       metrics::Method method);

// Takes the request, and starts the call with its deadline. On the queue's thread.
void StartEngineCall(service::EngineCall& call, Caller caller, grpc::ByteBuffer& request,
                     const grpc::ServerContext& context, Queue& queue);

}  // namespace opmux::rpc

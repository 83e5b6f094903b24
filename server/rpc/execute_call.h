// ExecuteBatch: each call is a Job for the engine.
#pragma once

#include "server/engine/engine.h"
#include "server/rpc/call.h"

namespace opmux::rpc {

struct ExecuteMethod {
  // Waits for calls on `queue`. The method outlives them.
  void Serve(Queue& queue) const;

  UnaryCall::Requester requester;
  Engine& engine;
  metrics::Counters& counters;
  int64_t max_message;
};

}  // namespace opmux::rpc

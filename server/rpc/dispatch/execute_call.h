// The unary methods whose requests go to the engine.
#pragma once

#include "server/rpc/caller.h"
#include "server/service/exchange.h"

namespace opmux::rpc {

// Waits for calls on `queue`. The daemon and the requester outlive them.
void ServeUnary(Queue& queue, service::Daemon& daemon, const UnaryCall::Requester& requester,
                wire::Envelope envelope);

}  // namespace opmux::rpc

// The unary methods whose work is a job of the engine.
#pragma once

#include "server/rpc/batch_job.h"

namespace opmux::rpc {

// Each waits for calls on `queue`. The daemon and the requester outlive them.
void ServeExecuteBatch(Queue& queue, const Daemon& daemon, const UnaryCall::Requester& requester);
void ServeRegisterOp(Queue& queue, const Daemon& daemon, const UnaryCall::Requester& requester);

}  // namespace opmux::rpc

// Serialises an Outcome as an ExecuteBatchResponse. A large tensor is not copied: the reply shares
// its buffer until it has been sent.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "server/engine/plan.h"
#include "server/rpc/wire_split.h"

namespace opmux::rpc {

struct ReplySize {
  static ReplySize Of(const Plan& plan, bool readable, bool explain);

  double least_on_wire = 0;
  double most_memory = 0;  // That Encode takes.
};

grpc::ByteBuffer Encode(const Outcome& outcome, bool readable, Envelope envelope);

// An ExecuteStreamResponse for a batch that failed as a whole.
grpc::ByteBuffer EncodeStreamError(const absl::Status& status);

}  // namespace opmux::rpc

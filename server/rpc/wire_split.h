// Separates a serialised request into its Payload and all the rest, without parsing it. This is the
// one copy of an inline tensor: from gRPC's slices to the buffer that kernels read.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <string>

#include "server/engine/batch.h"
#include "server/engine/buffer_pool.h"

namespace opmux::rpc {

enum class Envelope : uint8_t { kBatch, kStream };  // ExecuteBatchRequest or ExecuteStreamRequest.

struct Skeleton {
  // The request, with the `data` and `shared` of its inputs and outputs emptied.
  grpc::ByteBuffer Message() const;

  // That, and then all else about the payload that a plan depends on.
  std::string signature;
  size_t message_size = 0;
};

absl::StatusOr<Skeleton> Split(grpc::ByteBuffer& request, Envelope envelope, BufferPool& pool,
                               Payload& payload);

// The batch's priority, as far as a network thread can look for it.
int PriorityOf(const grpc::ByteBuffer& request, Envelope envelope);

// What a stream must know of a request that it does not decode. Quick enough for a network thread.
struct Glance {
  static Glance At(const grpc::ByteBuffer& stream_request);

  bool resumes = false;
  bool mutates = false;  // As for a Batch, or the request is too broken to tell.
};

}  // namespace opmux::rpc

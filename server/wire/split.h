// Separates a serialised batch into its Payload and all the rest, without parsing it. This is the
// only copy that is made of an inline tensor: from the transport's buffers to the one that kernels
// read. The rest is the key to the plan cache, so a batch that has been seen is never parsed again.
#pragma once

#include <string>

#include "absl/strings/cord.h"
#include "server/memory/buffer_pool.h"
#include "server/memory/payload.h"
#include "server/wire/envelope.h"

namespace opmux::wire {

struct Skeleton {
  // The request with its `data`, `shared` and `prepare` fields emptied. It borrows the key.
  absl::Cord Message() const;

  // The plan cache's key: that message, plus each tensor's size and alignment.
  std::string key;
  size_t message_size = 0;

  std::string handle;  // What was in `prepare`.
};

// The envelope is kBatch or kStream.
absl::StatusOr<Skeleton> Split(const absl::Cord& request, Envelope envelope, BufferPool& pool,
                               Payload& payload);

}  // namespace opmux::wire

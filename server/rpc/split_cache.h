// What recent requests split into. A loop over tensors in shared memory sends the same bytes each
// time, and comparing them is far quicker than reading thousands of spans. Thread-safe and bounded.
#pragma once

#include <mutex>

#include "server/rpc/wire_split.h"

namespace opmux::rpc {

class SplitCache {
 public:
  // As rpc::Split.
  absl::StatusOr<std::shared_ptr<const Skeleton>> Split(grpc::ByteBuffer& request,
                                                        Envelope envelope, BufferPool& pool,
                                                        Payload& payload);

 private:
  struct Entry {
    std::string bytes;
    Envelope envelope;
    Skeleton skeleton;
    Payload payload;
  };

  std::mutex mutex_;
  std::array<std::shared_ptr<const Entry>, 16> entries_;  // Guarded by mutex_.
};

}  // namespace opmux::rpc

// Moves bytes between any host memory and the device, through a queue's pinned memory. That is a
// ring of chunks, so the host fills or empties one while the device copies another. Pieces that are
// neighbours on the device travel in one copy. One thread at a time uses it.
#pragma once

#include <array>
#include <vector>

#include "kernels/gpu/driver.h"

namespace opmux::gpu {

class Staging {
 public:
  // It uses the queue's marks below kChunks.
  static constexpr int kChunks = 3;
  static constexpr int64_t kChunkBytes = 4 << 20;

  explicit Staging(Queue& queue) : queue_(queue) {}

  // `from` has been read when it returns. It may overwrite the rest of its last granule.
  absl::Status Upload(Address to, const std::byte* from, int64_t bytes);

  // `to` has been written once Unpack has been called.
  absl::Status Download(std::byte* to, Address from, int64_t bytes);

  // Enqueues the copy that is being gathered. Due before any other command.
  absl::Status Flush();

  // Once the queue has finished: completes the downloads, or forgets them, and starts afresh.
  void Unpack();
  void Discard();

 private:
  struct Piece {
    std::byte* to;
    const std::byte* staged;
    int64_t bytes;
  };
  struct Chunk {
    void Unpack();

    bool in_flight = false;
    std::vector<Piece> downloads;
  };
  struct Copy {
    bool upload = false;
    Address address;
    int64_t start = 0;  // In the current chunk.
    int64_t bytes = 0;
  };

  // Adds some of the bytes at `address` to the copy, and returns their place.
  absl::StatusOr<absl::Span<std::byte>> Reserve(bool upload, Address address, int64_t bytes);
  absl::Status NextChunk();
  std::byte* chunk_data() { return queue_.staging() + current_ * kChunkBytes; }

  Queue& queue_;
  std::array<Chunk, kChunks> chunks_;
  int current_ = 0;
  Copy copy_;
};

}  // namespace opmux::gpu

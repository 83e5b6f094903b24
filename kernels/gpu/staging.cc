#include "kernels/gpu/staging.h"

#include <cstring>

#include "kernels/core/device.h"
#include "kernels/core/status.h"

namespace opmux::gpu {
namespace {

// Reading this much in vain costs less than another copy. It never leaves the staging memory.
constexpr int64_t kLongestSkip = 16 << 10;

}  // namespace

absl::Status Staging::Upload(Address to, const std::byte* from, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    OPMUX_ASSIGN_OR_RETURN(const absl::Span<std::byte> staged,
                           Reserve(/*upload=*/true, to + done, bytes - done));
    std::memcpy(staged.data(), from + done, staged.size());
    done += std::ssize(staged);
  }
  return absl::OkStatus();
}

absl::Status Staging::Download(std::byte* to, Address from, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    OPMUX_ASSIGN_OR_RETURN(const absl::Span<std::byte> staged,
                           Reserve(/*upload=*/false, from + done, bytes - done));
    chunks_[current_].downloads.push_back({to + done, staged.data(), std::ssize(staged)});
    done += std::ssize(staged);
  }
  return absl::OkStatus();
}

absl::StatusOr<absl::Span<std::byte>> Staging::Reserve(bool upload, Address address,
                                                       int64_t bytes) {
  int64_t at = address.offset - copy_.address.offset;
  const bool near = upload ? at == RoundUp(copy_.bytes, Accelerator::kGranule)
                           : at >= copy_.bytes && at <= copy_.bytes + kLongestSkip;
  if (copy_.bytes == 0 || copy_.upload != upload || !near ||
      address.allocation != copy_.address.allocation || copy_.start + at >= kChunkBytes) {
    OPMUX_RETURN_IF_ERROR(Flush());
    if (copy_.start >= kChunkBytes) OPMUX_RETURN_IF_ERROR(NextChunk());
    copy_ = {upload, address, copy_.start};
    at = 0;
  }
  bytes = std::min(bytes, kChunkBytes - copy_.start - at);
  copy_.bytes = at + bytes;
  return absl::MakeSpan(chunk_data() + copy_.start + at, bytes);
}

absl::Status Staging::Flush() {
  if (copy_.bytes == 0) return absl::OkStatus();
  const Copy copy =
      std::exchange(copy_, {.start = RoundUp(copy_.start + copy_.bytes, Accelerator::kGranule)});
  std::byte* staged = chunk_data() + copy.start;
  return copy.upload ? queue_.Write(copy.address, staged, copy.bytes)
                     : queue_.Read(staged, copy.address, copy.bytes);
}

absl::Status Staging::NextChunk() {
  OPMUX_RETURN_IF_ERROR(queue_.Mark(current_));
  chunks_[current_].in_flight = true;
  const int next = (current_ + 1) % kChunks;
  if (chunks_[next].in_flight) OPMUX_RETURN_IF_ERROR(queue_.WaitFor(next));
  chunks_[next].Unpack();
  current_ = next;
  copy_ = {};
  return absl::OkStatus();
}

void Staging::Chunk::Unpack() {
  for (const Piece& piece : downloads) std::memcpy(piece.to, piece.staged, piece.bytes);
  downloads.clear();
  in_flight = false;
}

void Staging::Unpack() {
  for (Chunk& chunk : chunks_) chunk.Unpack();
  current_ = 0;
  copy_ = {};
}

void Staging::Discard() {
  for (Chunk& chunk : chunks_) chunk.downloads.clear();
  Unpack();
}

}  // namespace opmux::gpu

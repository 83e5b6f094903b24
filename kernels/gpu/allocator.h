// Hands out a device's memory, and keeps what comes back for reuse, since the driver's own calls
// are slow and stall the card. What it takes from the driver stays within a limit. Thread-safe.
//
// Small requests share segments, by best fit. A large one has a segment to itself, so that nothing
// small can keep much memory from being given back.
#pragma once

#include <list>
#include <mutex>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "kernels/core/device.h"
#include "kernels/gpu/driver.h"

namespace opmux::gpu {

// What a Buffer of an Allocator points to. An empty tensor has no address.
inline Address AddressOf(const std::byte* handle) {
  return handle == nullptr ? Address() : *reinterpret_cast<const Address*>(handle);
}

class Allocator : public std::enable_shared_from_this<Allocator> {
 public:
  // It must be owned by a shared_ptr, which its buffers share.
  Allocator(std::shared_ptr<Driver> driver, int64_t limit);

  // As for Accelerator.
  absl::Status Allocate(absl::Span<const int64_t> sizes, absl::Span<Buffer> buffers);
  void Trim(Time idle_since);

  int64_t limit() const { return limit_; }
  int64_t used() const;

 private:
  struct Segment {
    Memory memory;
    int64_t size;
    bool shared;
    int64_t used = 0;
    Time idle_since;
    absl::btree_map<int64_t, int64_t> gaps;  // Of a shared one: sizes by offset.
  };
  struct Range {
    auto operator<=>(const Range&) const = default;

    int64_t size;
    Segment* segment;
    int64_t offset;
  };
  class Block;

  bool Shares(int64_t bytes) const { return bytes <= shared_size_ / 4; }
  void Divide(Range next, absl::Span<const int64_t> sizes, absl::Span<Buffer> buffers);
  absl::StatusOr<Range> Take(int64_t bytes);
  absl::StatusOr<Range> Grow(int64_t bytes, int64_t size);
  void Free(Range range);

  // These need the lock.
  std::optional<Range> TakeKept(int64_t bytes, bool shared);
  void AddGap(Range gap);
  void RemoveGap(Range gap);

  const std::shared_ptr<Driver> driver_;
  const int64_t limit_;
  const int64_t shared_size_;

  mutable std::mutex mutex_;  // Guards the rest.
  std::list<Segment> segments_;
  absl::btree_set<Range> gaps_;  // Of all shared segments, the smallest first.
  int64_t held_ = 0;
  int64_t used_ = 0;
};

}  // namespace opmux::gpu

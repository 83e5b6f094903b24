#include "server/memory/buffer_pool.h"

#include <bit>
#include <vector>

namespace opmux {

int64_t BufferPool::SizeFor(int64_t bytes) {
  if (bytes < kSmallestPooled) return RoundUp(bytes, 64);
  return RoundUp(bytes, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8));
}

Buffer BufferPool::AllocateExactly(int64_t size) {
  Buffer buffer;
  if (size >= kSmallestPooled) {
    const std::lock_guard lock(shelf_->mutex);
    // The last of its size, which is the likeliest to be in cache.
    auto found = shelf_->idle.upper_bound(size);
    if (found != shelf_->idle.begin() && (--found)->first == size) {
      buffer = std::move(shelf_->idle.extract(found).mapped());
      shelf_->bytes -= size;
    }
  }
  if (buffer == nullptr) {
    DropExcess();
    buffer = device_.Allocate(size);
  }
  if (buffer == nullptr || size < kSmallestPooled) return buffer;
  std::byte* data = buffer.get();
  return {data, [shelf = shelf_, size, buffer = std::move(buffer)](std::byte*) mutable {
            shelf->Put(size, std::move(buffer));
          }};
}

void BufferPool::Clear() {
  shelf_->Shrink(0);
  device_.Trim();
}

void BufferPool::Shelf::Put(int64_t size, Buffer buffer) {
  if (size > room) return;
  {
    const std::lock_guard lock(mutex);
    idle.emplace(size, std::move(buffer));
    bytes += size;
  }
  DropExcess();
}

void BufferPool::Shelf::Shrink(int64_t limit) {
  std::vector<Buffer> dropped;  // Freed after the lock is released.
  const std::lock_guard lock(mutex);
  while (bytes > limit && !idle.empty()) {
    auto largest = idle.extract(std::prev(idle.end()));
    bytes -= largest.key();
    dropped.push_back(std::move(largest.mapped()));
  }
}

}  // namespace opmux

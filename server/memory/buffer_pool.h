// Keeps large host buffers for reuse, since fresh memory costs a page fault for each page.
// Thread-safe. Buffers may outlive the pool.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "kernels/core/device.h"

namespace opmux {

class BufferPool {
 public:
  // Below this, the device's own allocator is as fast.
  static constexpr int64_t kSmallestPooled = 32 << 10;

  explicit BufferPool(HostDevice& device) : device_(device) {}

  // What Allocate(bytes) takes: at most an eighth more, beyond alignment.
  static int64_t SizeFor(int64_t bytes);

  // Uninitialised. Null when the device has no more.
  Buffer Allocate(int64_t bytes) { return AllocateExactly(SizeFor(bytes)); }

  // For a size that will come again as it is, as a model's weights do with each update.
  Buffer AllocateExactly(int64_t size);

  // Sets the most that idle buffers may take. Freeing is slow, so this frees nothing, and may be
  // called under a lock. The excess goes before the next allocation, or with DropExcess.
  void SetRoom(int64_t bytes) { shelf_->room = bytes; }
  void DropExcess() { shelf_->DropExcess(); }

  // Drops all idle buffers, and has the device give memory back to the system.
  void Clear();

  int64_t idle_bytes() const { return shelf_->bytes; }

 private:
  struct Shelf {
    void Put(int64_t size, Buffer buffer);
    void Shrink(int64_t limit);
    void DropExcess() {
      if (bytes > room) Shrink(room);
    }

    std::atomic<int64_t> room = 0;
    std::atomic<int64_t> bytes = 0;  // Written under `mutex`.

    std::mutex mutex;
    std::multimap<int64_t, Buffer> idle;  // By size; guarded by `mutex`.
  };

  HostDevice& device_;
  std::shared_ptr<Shelf> shelf_ = std::make_shared<Shelf>();
};

}  // namespace opmux

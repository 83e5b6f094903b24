// The constants of composite ops, and the copies that are made of them: one on each GPU, and one in
// each layout that a CPU kernel asks for. A copy is made at its first use and shared by all plans.
// It lasts as long as its constant, unless memory runs short. Thread-safe.
#pragma once

#include <map>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "server/memory/memory_budget.h"

namespace opmux {

class Constant {
 public:
  explicit Constant(Tensor host) : host_(std::move(host)) {}

  const Tensor& host() const { return host_; }

 private:
  friend class ConstantCopies;

  struct Copy {
    std::mutex mutex;
    Buffer buffer;  // Guarded by `mutex`. Null until it is made, and after it is evicted.
  };

  Tensor host_;
  // By device and layout. Guarded by the lock of ConstantCopies.
  mutable std::map<std::pair<const Device*, std::string>, std::shared_ptr<Copy>> copies_;
};

class ConstantCopies {
 public:
  ConstantCopies(HostDevice& cpu, MemoryBudget& budget) : cpu_(cpu), budget_(budget) {}

  absl::StatusOr<Buffer> OnGpu(const Constant& constant, Accelerator& gpu);

  // Null if the copy would take the memory budget beyond half full. The kernel then packs as it
  // goes.
  Buffer Packed(const Constant& constant, const Packing& packing);

  // Frees the device's copies that no running plan uses. Returns whether there were any.
  bool Evict(const Device& device);

 private:
  Constant::Copy& CopyOf(const Constant& constant, const Device& device, const std::string& layout);

  HostDevice& cpu_;
  MemoryBudget& budget_;

  std::mutex mutex_;
  // Guarded by mutex_.
  absl::flat_hash_map<const Device*, std::vector<std::weak_ptr<Constant::Copy>>> copies_;
};

}  // namespace opmux

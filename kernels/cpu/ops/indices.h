// Reads and checks the elements of an index tensor.
#pragma once

#include <mutex>
#include <optional>

#include "kernels/core/layout.h"

namespace opmux::cpu {

// Thread-safe. Remembers the first index that is out of range, whichever thread meets it.
class Indices {
 public:
  Indices(const TensorRef& index, int64_t size)
      : data_(index.data), wide_(index.dtype() == Dtype::kI64), size_(size) {}

  // Reads once and checks that copy, because a client may be able to change the bytes.
  std::optional<int64_t> At(int64_t position) {
    const int64_t index = wide_ ? reinterpret_cast<const volatile int64_t*>(data_)[position]
                                : reinterpret_cast<const volatile int32_t*>(data_)[position];
    if (index >= 0 && index < size_) return index;
    const std::lock_guard lock(mutex_);
    if (!first_bad_ || position < first_bad_->first) first_bad_ = {position, index};
    return std::nullopt;
  }

  absl::Status status() const {
    if (!first_bad_) return absl::OkStatus();
    return IndexOutOfRange(first_bad_->second, first_bad_->first, size_);
  }

 private:
  const std::byte* data_;
  bool wide_;
  int64_t size_;

  std::mutex mutex_;
  std::optional<std::pair<int64_t, int64_t>> first_bad_;  // Position and index; guarded by mutex_.
};

}  // namespace opmux::cpu

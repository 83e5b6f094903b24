// Hands out pieces of a kernel's working memory, each aligned to a cache line. Pass it by value: a
// callee then takes only what its caller has not, and gives it back by returning.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <stdexcept>

#include "kernels/core/shape.h"

namespace opmux {

class Scratch {
 public:
  explicit Scratch(std::byte* memory, int64_t bytes = std::numeric_limits<int64_t>::max())
      : next_(memory), left_(bytes) {}

  // What Take(bytes) uses up.
  static constexpr int64_t Size(int64_t bytes) { return RoundUp(bytes, 64); }

  std::byte* Take(int64_t bytes) {
    if (Size(bytes) > left_) throw std::length_error("it needs more scratch memory than it has");
    std::byte* piece = next_;
    next_ += Size(bytes);
    left_ -= Size(bytes);
    return piece;
  }

 private:
  std::byte* next_;
  int64_t left_;
};

}  // namespace opmux

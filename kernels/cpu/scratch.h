// Hands out pieces of working memory, each aligned to a cache line. Copying one and dropping the
// copy gives back what the copy took.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/shape.h"

namespace opmux::cpu {

class Scratch {
 public:
  explicit Scratch(std::byte* memory) : next_(memory) {}

  // The calling thread's own block buffers, valid until it asks again. For at most about 1 MiB.
  static Scratch OfThread(int64_t bytes);

  // What Take(bytes) uses up.
  static constexpr int64_t Size(int64_t bytes) { return RoundUp(bytes, 64); }

  std::byte* Take(int64_t bytes) {
    std::byte* piece = next_;
    next_ += Size(bytes);
    return piece;
  }

 private:
  std::byte* next_;
};

}  // namespace opmux::cpu

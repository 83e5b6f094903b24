// Presents any stretch of a Walk as a dense block in the compute dtype, copying only when it must.
// One thread uses a reader.
#pragma once

#include "kernels/core/scratch.h"
#include "kernels/core/walk.h"
#include "kernels/cpu/loops.h"

namespace opmux::cpu {

struct Source {
  bool dense() const {
    return data != nullptr && walk.dims().size() == 1 && walk.inner().stride == 1;
  }

  Dtype dtype;
  const std::byte* data;  // Null: each element is its own offset, as an i32 or i64.
  int64_t elements;       // How many `data` holds.
  Walk walk;
};

class BlockReader {
 public:
  // `block` is a multiple of kGranule, and bounds each Read.
  BlockReader(const Loops& loops, const Source& source, int64_t block, Scratch& scratch);

  // Valid until the next call. Up to the next whole granule it holds other elements of the source.
  const std::byte* Read(int64_t position, int64_t count) {
    if (direct_ && position + RoundUp(count, kGranule) <= source_->elements) {
      return source_->data + position * width_;
    }
    return ReadIndirectly(position, count);
  }

 private:
  const std::byte* ReadIndirectly(int64_t position, int64_t count);
  const std::byte* Stage(int64_t position, int64_t count);
  const std::byte* Widen(const std::byte* stored, int64_t count);

  const Source* source_;
  Loop widen_;
  int64_t width_;
  int64_t block_;
  bool direct_;
  int64_t period_ = 0;   // The length of a short pattern that repeats, such as a bias; or 0.
  int64_t stretch_ = 0;  // For so many positions, until the next pattern.
  std::byte* stored_;
  std::byte* widened_;

  // What the buffers hold from an earlier call, when that is one repeated element or the pattern.
  const std::byte* kept_ = nullptr;
  int64_t kept_offset_ = 0;
  int64_t kept_count_ = 0;
};

}  // namespace opmux::cpu

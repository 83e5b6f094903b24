// Remembers what each lane last prepared in its part of a call's scratch. A lane mostly takes
// neighbouring tiles, which can then share that work.
#pragma once

#include <utility>

#include "absl/container/fixed_array.h"
#include "kernels/core/kernel.h"

namespace opmux::cpu {

class LaneMemo {
 public:
  explicit LaneMemo(int64_t tiles) : held_(tiles, -1) {}

  // Whether the lane has yet to prepare `item`, which it then must.
  bool Lacks(Lane lane, int64_t item) { return std::exchange(held_[lane.index], item) != item; }

 private:
  absl::FixedArray<int64_t> held_;
};

}  // namespace opmux::cpu

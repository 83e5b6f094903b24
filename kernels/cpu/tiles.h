// Cuts a range of items into the tiles that threads share and cancellation stops between.
#pragma once

#include <algorithm>

#include "kernels/core/kernel.h"

namespace opmux::cpu {

class Tiling {
 public:
  // A few microseconds of the cheapest work: enough to hide the cost of claiming a tile.
  static constexpr int64_t kElements = 32768;

  // Each item stands for `weight` elements of work.
  Tiling(int64_t items, int64_t weight)
      : items_(items), step_(std::max<int64_t>(kElements / std::max<int64_t>(weight, 1), 1)) {}

  int64_t tiles() const { return CeilDiv(items_, step_); }
  int64_t lanes(int threads) const { return std::min<int64_t>(tiles(), threads); }

  // Calls body(begin, end, lane).
  template <class Body>
  void Run(RunContext& context, Body body) const {
    context.ForEachTile(tiles(), [&](int64_t tile, Lane lane) {
      body(tile * step_, std::min(items_, (tile + 1) * step_), lane);
    });
  }

 private:
  int64_t items_;
  int64_t step_;
};

// Counts the work of a tile that cannot be cut, and passes a checkpoint now and then.
class Pacer {
 public:
  explicit Pacer(RunContext& context) : context_(context) {}

  void Add(int64_t elements) {
    if ((elements_ += elements) < 4 * Tiling::kElements) return;
    elements_ = 0;
    context_.Checkpoint();
  }

 private:
  RunContext& context_;
  int64_t elements_ = 0;
};

}  // namespace opmux::cpu

#include "server/schedule/stack_cost.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace opmux {

void StackCost::Observe(int64_t rows, double seconds) {
  const auto size = static_cast<size_t>(std::bit_width(static_cast<uint64_t>(rows - 1)));
  if (size >= kSizeClasses) return;
  // A run is slowed by chance, as when its thread loses the core, but never sped up.
  const double now = std::max(seconds, 1e-9) / static_cast<double>(rows);
  const double before = seconds_per_row_[size];
  const double step = now < before ? 0.5 * (now - before) : 0.05 * std::min(now - before, before);
  seconds_per_row_[size] = before == 0 ? now : before + step;
  ++runs_;
}

void StackCost::Forbid(int64_t rows) { allowed_ = std::min<int64_t>(allowed_, rows - 1); }

int64_t StackCost::WorthwhileRows() const {
  constexpr double kAboutAsFast = 1.03;
  constexpr double kMomentSeconds = 2e-3;
  constexpr uint32_t kTryOthersEvery = 16;
  std::array<double, kSizeClasses> costs;
  int largest = -1;
  for (int size = 0; size < kSizeClasses; ++size) {
    const double seconds = seconds_per_row_[size];
    costs[size] = seconds > 0 ? seconds : HUGE_VAL;
    if (seconds > 0) largest = size;
  }
  if (largest < 0) return 4;
  const double least = std::ranges::min(costs);
  int best = 0;
  while (costs[best] > least * kAboutAsFast) ++best;
  const uint32_t turn = runs_ % kTryOthersEvery;
  if (best == largest || turn == 0) {
    ++best;
  } else if (turn == kTryOthersEvery / 2) {
    best = std::max(best - 1, 0);
  }
  return std::max(int64_t{1} << best, static_cast<int64_t>(kMomentSeconds / least));
}

}  // namespace opmux

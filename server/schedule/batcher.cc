#include "server/schedule/batcher.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/status.h"

namespace opmux {

using metrics::Flush;
using std::chrono::microseconds;

absl::StatusOr<BatcherOptions> BatcherOptions::Preset(absl::string_view name) {
  if (name == "default") return BatcherOptions();
  if (name == "small_ops") return BatcherOptions{8, 64, microseconds(50), 500};
  if (name == "large_ops") return BatcherOptions{2, 8, microseconds(20), 10000, false, false};
  if (name == "disabled") return BatcherOptions{.enabled = false};
  return Invalid("there is no preset ", Quote(name),
                 "; use default, small_ops, large_ops or disabled");
}

absl::Status BatcherOptions::Check() const {
  if (min_size < 1 || max_size < min_size) {
    return Invalid("--batch_min_size (", min_size, ") must be from 1 to --batch_max_size (",
                   max_size, ")");
  }
  if (window < Duration::zero() || window > std::chrono::minutes(1)) {
    return Invalid("--batch_window must be from 0 to 1m");
  }
  if (small_elements < 0) return Invalid("--batch_small_elements must be 0 or more");
  if (max_rows < 1 || max_rows > 4096) return Invalid("--batch_max_rows must be from 1 to 4096");
  return absl::OkStatus();
}

void Batcher::Add(Time now, const Arrival& arrival) {
  constexpr double kWeight = 0.3;
  // Long pauses count, so that a few clients that each wait for their reply promise nothing; but
  // only up to a point, so that one pause is soon forgotten.
  const double longest = 4 * ToSeconds(options_.window);
  const double gap = std::clamp(ToSeconds(now - last_arrival_), 0.0, longest);
  gap_seconds_ = std::min(gap_seconds_, longest) * (1 - kWeight) + gap * kWeight;
  ops_per_arrival_ += kWeight * (arrival.ops - ops_per_arrival_);
  last_arrival_ = now;
  overlapping_ = arrival.overlaps;

  if (ops_ == 0) deadline_ = now + options_.window;
  ops_ += arrival.ops;
  predicted_seconds_ += arrival.predicted_seconds;
  flush_ |= arrival.flush;
}

std::optional<Flush> Batcher::Due(Time now, Surroundings surroundings) const {
  if (ops_ == 0) return std::nullopt;
  if (flush_) return Flush::kRequested;
  if (ops_ >= options_.max_size) return Flush::kFull;
  if (now >= deadline_) return Flush::kWindow;
  if (!options_.adaptive) return std::nullopt;
  if (predicted_seconds_ >= ToSeconds(options_.window)) return Flush::kCost;
  if (surroundings.more_ready || surroundings.device_busy) return std::nullopt;
  // A worker must be woken to watch the window, which costs more than a few tiny launches do.
  constexpr double kWakeSeconds = 5e-6;
  if (surroundings.on_cpu && predicted_seconds_ < kWakeSeconds) return Flush::kIdle;
  if (ops_ < options_.min_size && PromisesMinSize(now)) return std::nullopt;
  return Flush::kIdle;
}

bool Batcher::PromisesMinSize(Time now) const {
  const double arrivals = std::floor(ToSeconds(deadline_ - now) / std::max(gap_seconds_, 1e-9));
  return overlapping_ && ops_ + arrivals * ops_per_arrival_ >= options_.min_size;
}

int Batcher::Close() {
  predicted_seconds_ = 0;
  flush_ = false;
  deadline_ = Time::max();
  return std::exchange(ops_, 0);
}

}  // namespace opmux

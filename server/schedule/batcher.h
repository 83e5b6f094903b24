// Decides when a device's group of small requests closes. It has no thread and no clock, and only
// counts: its owner keeps the members and holds the lock.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "kernels/core/cancellation.h"
#include "server/metrics/counters.h"

namespace opmux {

struct BatcherOptions {
  // "default", "small_ops", "large_ops" or "disabled".
  static absl::StatusOr<BatcherOptions> Preset(absl::string_view name);

  absl::Status Check() const;

  int min_size = 4;
  int max_size = 32;
  Duration window = std::chrono::microseconds(100);
  int64_t small_elements = 1000;
  bool parallel = true;  // Threads may share the members of a launch.
  bool enabled = true;
  bool adaptive = true;
  int64_t max_rows = 128;  // Of a stack.
};

class Batcher {
 public:
  struct Arrival {
    int ops = 1;
    double predicted_seconds = 0;
    bool flush = false;
    bool overlaps = false;  // An earlier small request is still unanswered.
  };
  struct Surroundings {
    bool more_ready = false;  // Further calls have already been received.
    bool device_busy = false;
    bool on_cpu = false;
  };

  explicit Batcher(const BatcherOptions& options) : options_(options) {}

  // A request that does not fit closes the group as full, and starts the next.
  bool HasRoomFor(int ops) const { return ops_ + ops <= options_.max_size; }

  void Add(Time now, const Arrival& arrival);

  // Why the group should close now, if it should.
  std::optional<metrics::Flush> Due(Time now, Surroundings surroundings) const;

  // By when Due must be asked again. Time::max() while the group is empty.
  Time deadline() const { return deadline_; }

  // Starts a new group, and returns how many ops the old one has.
  int Close();

 private:
  bool PromisesMinSize(Time now) const;

  BatcherOptions options_;

  // The open group.
  int ops_ = 0;
  double predicted_seconds_ = 0;
  bool flush_ = false;
  Time deadline_ = Time::max();

  // Recent arrivals.
  Time last_arrival_;
  bool overlapping_ = false;
  double gap_seconds_ = 1;
  double ops_per_arrival_ = 1;
};

}  // namespace opmux

// One request on its way through the engine. A transport derives from this to decode and answer it.
#pragma once

#include <compare>
#include <memory>
#include <optional>

#include "server/engine/execution.h"
#include "server/engine/plan_cache.h"
#include "server/engine/regions.h"
#include "server/engine/stream_state.h"

namespace opmux {

// A place in the queue; the lowest runs first.
struct Rank {
  // Higher priority first, then lower cost. A level of priority is worth a tenth of a second of
  // waiting and cost at most half a level, so everything comes first in the end.
  static Rank Of(Time now, int priority, double predicted_seconds, uint64_t sequence) {
    constexpr Duration kLevel = std::chrono::milliseconds(100);
    const std::chrono::duration<double> cost(std::min(predicted_seconds, 1e6));
    // Rises with the cost, however large, towards a half.
    const double handicap = 0.5 * cost / (cost + kLevel / 8);
    return {now - kLevel * std::clamp(priority, -100, 100) +
                std::chrono::duration_cast<Duration>(kLevel * handicap),
            sequence};
  }

  auto operator<=>(const Rank&) const = default;

  Time due;
  uint64_t sequence = 0;
};

class Job {
 public:
  virtual ~Job() = default;

  // The size of the request as it arrived.
  virtual int64_t wire_bytes() const = 0;

  // The batch's priority, without decoding it.
  virtual int GlanceAtPriority() const { return 0; }

  // Moves the tensors' elements and spans into `payload`, and gives a signature that is equal only
  // for requests that decode alike. It stays valid; an empty one matches none. Called once.
  virtual absl::StatusOr<absl::string_view> Split(Payload& /*payload*/, BufferPool& /*pool*/) {
    return "";
  }

  // First asks `hold` for the bytes that decoding will allocate. It may be called again.
  using Hold = absl::FunctionRef<absl::Status(int64_t)>;
  virtual absl::Status Decode(const Payload& payload, const Regions& regions, Batch& batch,
                              Hold hold) = 0;

  // The stream that it belongs to, if any. No other job of that runs meanwhile.
  virtual const StreamState* stream() const { return nullptr; }

  // The memory that answering will take beyond the results, or why no answer could be sent.
  virtual absl::StatusOr<double> ReplyBytes(const Batch& batch, const Plan& plan) const = 0;

  // Called once, on any thread. The job's memory stays reserved until it is destroyed.
  virtual void Reply(absl::StatusOr<Outcome> outcome) = 0;

  Cancellation& cancellation() { return cancellation_; }

  // Whom it counts against. Jobs without one share a nameless client.
  std::shared_ptr<metrics::Client> client;

 protected:
  // Null unless planning succeeded.
  const PlannedBatch* planned() const { return planned_.get(); }

  // Of a stream's job that has run: the memory for what it keeps.
  Reservation& lasting() { return *lasting_; }

 private:
  friend class Engine;
  friend class Preparer;
  friend class Scheduler;

  int priority() const {
    return std::clamp(planned_ != nullptr ? planned_->batch.priority : glanced_, -100, 100);
  }

  // Before it competes with others. Not while it is queued.
  void LearnPriority() { glanced_ = planned_ == nullptr ? GlanceAtPriority() : 0; }

  Cancellation cancellation_;
  std::optional<Reservation> memory_;
  std::optional<Reservation> lasting_;
  std::optional<absl::string_view> signature_;
  std::shared_ptr<const PlannedBatch> planned_;
  Regions::Held regions_;
  Bindings bindings_;
  int glanced_ = 0;
  Time ready_;  // When planning ended.
  double predicted_seconds_ = 0;
  int64_t bytes_after_run_ = 0;
  std::optional<Rank> rank_;  // While it is queued alone; guarded by the scheduler's lock.
};

}  // namespace opmux

// The CPU pool: a oneTBB arena whose threads help with kernels. It only splits work; the queue of
// requests is the scheduler's. Thread-safe.
//
// The pool has `threads` seats. The scheduler's workers and oneTBB's helpers each take one, so that
// together they never run more than that many threads. A helper gives its seat to a worker after
// the tile that it is on, and comes back when a seat is free again.
#pragma once

#include <atomic>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "kernels/core/cancellation.h"

namespace opmux::cpu {

class ThreadPool {
 public:
  // A lane's work. It calls `may_continue` before each tile, and returns if that gives false.
  using LaneBody = absl::FunctionRef<void(int lane, absl::FunctionRef<bool()> may_continue)>;

  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return threads_; }

  // Runs `work` on the calling thread, in a seat. If a helper has to leave that seat, it waits for
  // that at most so long, since a tile can take seconds.
  void RunInSeat(Duration longest_wait, absl::FunctionRef<void()> work);

  // Runs lane 0 on the calling thread, and lanes up to `lanes` - 1 on helpers while seats are free.
  // Returns when all have returned. A lane that was told to stop may be run again. Lane 0 runs to
  // its end, and must do whatever the others leave. The body must not throw.
  void Share(int lanes, LaneBody body);

 private:
  struct Arena;
  struct Notice;

  // `seats_` holds two counts, so that one atomic step can check both.
  static constexpr int kHelper = 1;
  static constexpr int kWorker = 1 << 16;
  static int Helpers(int seats) { return seats % kWorker; }
  static int Taken(int seats) { return seats / kWorker + Helpers(seats); }

  Notice* PutUp(absl::Span<std::atomic<bool>> taken, const LaneBody& body);
  void CallHelpers(int lanes);
  void Help();
  void HelpWith(Notice& notice);
  bool TryToSeatHelper();
  bool UnseatHelperIfCrowded();

  const int threads_;
  const std::unique_ptr<Arena> arena_;
  alignas(64) std::atomic<int> seats_ = 0;
};

}  // namespace opmux::cpu

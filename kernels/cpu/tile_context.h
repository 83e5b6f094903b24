// The CPU's RunContext: shares tiles among threads, stops between them, and times them. One kernel
// run owns a context.
#pragma once

#include "kernels/core/cancellation.h"
#include "kernels/core/kernel.h"
#include "kernels/core/utilization.h"
#include "kernels/cpu/thread_pool.h"

namespace opmux::cpu {

class TileContext final : public RunContext {
 public:
  // Without a pool, tiles run on the calling thread. `cancellation` may be null.
  TileContext(ThreadPool* pool, const Cancellation* cancellation, UtilizationMeter& meter)
      : pool_(pool), cancellation_(cancellation), meter_(meter) {}

  void ForEachTile(int64_t tiles, absl::FunctionRef<void(int64_t, Lane)> body) override;
  void Checkpoint() override { Checkpoint(Clock::now()); }
  void UsedLookupTable() override { used_table_ = true; }

  // Passes the thread's YieldPoint, if it has one.
  void Yield(Time now);

  bool used_table() const { return used_table_; }
  bool split() const { return split_; }

  // The time in tiles, which the meter has been told of already. A lone tile is not timed.
  Duration elapsed() const { return elapsed_; }
  Duration busy() const { return busy_; }

  // The time in which the run made way for others. Neither of those two includes it.
  Duration paused() const { return paused_; }

 private:
  void Checkpoint(Time now);

  ThreadPool* pool_;
  const Cancellation* cancellation_;
  UtilizationMeter& meter_;
  bool used_table_ = false;
  bool split_ = false;
  Duration elapsed_ = {};
  Duration busy_ = {};
  Duration paused_ = {};  // Only the owner's thread has a YieldPoint, and it runs lane 0.
};

}  // namespace opmux::cpu

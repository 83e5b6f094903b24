// Runs executions to their end from the calling thread, and measures them. Thread-safe.
#pragma once

#include "server/execute/execution.h"
#include "server/metrics/counters.h"

namespace opmux {

class Executor {
 public:
  Executor(HostDevice& cpu, BufferPool& pool, ConstantCopies& constants,
           metrics::Counters& counters, bool parallel_groups)
      : cpu_(cpu),
        pool_(pool),
        constants_(constants),
        counters_(counters),
        parallel_groups_(parallel_groups) {}

  // The executions advance together, so that those whose next steps have the same elementwise
  // kernel, or are the same transfer, share a launch. One that is cancelled stops at its next step
  // or tile.
  void Run(absl::Span<Execution> executions) const;

 private:
  class InFlight;

  void RunOnCpu(absl::Span<Execution* const> executions) const;

  HostDevice& cpu_;
  BufferPool& pool_;
  ConstantCopies& constants_;
  metrics::Counters& counters_;
  const bool parallel_groups_;
};

}  // namespace opmux

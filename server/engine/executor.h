// Runs executions to their end on the calling thread, and measures them. Thread-safe.
#pragma once

#include "server/engine/execution.h"
#include "server/metrics/counters.h"

namespace opmux {

class Executor {
 public:
  Executor(BufferPool& pool, metrics::Counters& counters, bool parallel_groups)
      : pool_(pool), counters_(counters), parallel_groups_(parallel_groups) {}

  // They advance together, so that those whose next steps have the same elementwise kernel share a
  // launch. One that is cancelled stops at its next step or tile.
  void Run(absl::Span<Execution> executions) const;

 private:
  void RunLaunch(absl::Span<Execution* const> executions) const;

  BufferPool& pool_;
  metrics::Counters& counters_;
  const bool parallel_groups_;
};

}  // namespace opmux

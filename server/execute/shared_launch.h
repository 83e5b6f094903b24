// The next steps of some executions, which all have one kernel, as one Launch: from allocating
// their outputs to counting what they did. One thread at a time uses it.
#pragma once

#include "server/execute/execution.h"

namespace opmux {

class SharedLaunch {
 public:
  // Leaves out, and aborts, executions that are cancelled.
  explicit SharedLaunch(absl::Span<Execution* const> executions);
  SharedLaunch(const SharedLaunch&) = delete;
  SharedLaunch& operator=(const SharedLaunch&) = delete;

  const PreparedKernel& kernel() const { return kernel_; }
  double predicted_seconds() const { return predicted_; }

  // Gives a buffer to each output that has none yet. An execution that finds no memory is aborted.
  // On a GPU, `make_room` is tried first.
  void Allocate(BufferPool& pool, absl::FunctionRef<void()> make_room);

  // After Allocate. Null if no step needs to run.
  Launch* Build(bool parallel_groups);

  // Once the launch has ended.
  void FreeScratch() { scratch_.clear(); }

  // Once the launch has ended: tells the executions, the cost model and the counters.
  void Report(metrics::Counters& counters);

 private:
  struct Entry {
    Execution* execution;
    const Plan::Step* step;
    std::byte* scratch = nullptr;
    double predicted = 0;
  };

  void AllocateOnGpu(absl::FunctionRef<void()> make_room);

  const PreparedKernel& kernel_;
  absl::InlinedVector<Entry, 1> entries_;
  std::vector<Buffer> scratch_;  // Holds the scratch memory that is in no arena.
  absl::InlinedVector<TensorRef, 8> refs_;
  absl::InlinedVector<LaunchMember, 1> members_;
  Launch launch_;
  double predicted_ = 0;
};

}  // namespace opmux

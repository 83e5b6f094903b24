// The state of one plan while it runs: its buffers, its faults and its next launch. One thread at a
// time uses it.
#pragma once

#include <vector>

#include "server/engine/buffer_pool.h"
#include "server/engine/constant_copies.h"
#include "server/engine/plan.h"

namespace opmux {

// What one run of a plan works on.
struct Bindings {
  Payload payload;
  std::vector<Buffer> kept;  // For each of the graph's kept_reads.
  std::vector<int> detours;  // As FindDetours gives them.
};

class Execution {
 public:
  // The plan and the cancellation outlive it, and so does the shared memory that it is bound to.
  Execution(const Plan& plan, const Batch& batch, const Cancellation& cancellation,
            Bindings bindings = {});

  // Before its first launch and after its last: the copies that are no steps.
  void Begin(BufferPool& pool, ConstantCopies& constants);
  void End();

  // Null if `bytes` is 0 or there is no memory, which aborts.
  Buffer Allocate(int64_t bytes, BufferPool& pool);

  // For `explain`.
  void SetWait(Duration queued, int group_size);

  const Plan& plan() const { return plan_; }
  const Cancellation& cancellation() const { return cancellation_; }
  bool done() const { return !status_.ok() || next_ == plan_.steps.size(); }

  // Fails the batch as a whole.
  void Abort(absl::Status status) { status_.Update(std::move(status)); }

  // The steps of the next launch.
  absl::Span<const Plan::Step> NextLaunch() const;
  const PreparedKernel& NextKernel() const { return *plan_.steps[next_].kernel; }

  const TensorType& type(int value) const { return plan_.graph.values[value].type; }
  Buffer& buffer(int value) { return values_[value].buffer; }

  // From the step's inputs to its outputs. False if all have failed, so that it need not run.
  bool PassFaultsOn(const Plan::Step& step);

  // A failed value's buffer holds whatever was there before, perhaps another client's, and the step
  // may write what it makes of that into shared memory. For steps on the CPU.
  void WipeFailedInputs(const Plan::Step& step);

  // For steps in their order, but on a GPU perhaps after later ones have started.
  void Record(const Plan::Step& step, const LaunchMember& member, double seconds);

  // Hands over the buffers that the launch was the last to need, with their sizes, and moves on.
  void FinishLaunch(absl::FunctionRef<void(Buffer, int64_t)> retire);

  absl::StatusOr<Outcome> TakeOutcome();

 private:
  struct Value {
    Buffer buffer;
    int fault = kNone;  // In faults_.
  };

  const Plan& plan_;
  const Cancellation& cancellation_;
  const bool explain_;
  Bindings bindings_;
  absl::InlinedVector<Value, 8> values_;
  std::vector<Fault> faults_;
  size_t next_ = 0;
  absl::Status status_;
  Duration queued_ = {};
  int group_size_ = 0;
  std::vector<Outcome::Step> steps_;
};

}  // namespace opmux

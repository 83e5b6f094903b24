// The state of one plan while it runs: its buffers, its faults and its next launch. One thread at a
// time uses it.
#pragma once

#include <vector>

#include "server/execute/bindings.h"
#include "server/execute/outcome.h"
#include "server/memory/buffer_pool.h"
#include "server/memory/constant_copies.h"

namespace opmux {

class Execution {
 public:
  // The plan, the batch and the cancellation outlive it, and so does the shared memory that it is
  // bound to.
  Execution(const Plan& plan, const Batch& batch, const Cancellation& cancellation,
            Bindings bindings = {});

  // Before the first launch: allocates the arena, and gives each value that has an address by then
  // its buffer.
  void Begin(BufferPool& pool, ConstantCopies& constants);

  // After the last launch: copies to their spans the outputs that were not written there.
  void End();

  // Null if `bytes` is 0. Also null if there is no memory, which aborts the execution.
  Buffer Allocate(int64_t bytes, BufferPool& pool);

  // Reports the steps, as if the batch had asked for that.
  void Explain() { explain_ = true; }

  // The time of all threads in its kernels.
  void AddBusy(double seconds) { busy_seconds_ += seconds; }
  double busy_seconds() const { return busy_seconds_; }

  const Plan& plan() const { return plan_; }
  bool fast() const { return batch_.fast; }
  const Cancellation& cancellation() const { return cancellation_; }
  bool done() const { return !status_.ok() || next_ == plan_.launches.size(); }

  // Fails the batch as a whole.
  void Abort(absl::Status status) { status_.Update(std::move(status)); }

  absl::Span<const Plan::Step> NextSteps() const {
    const Plan::Launch& launch = plan_.launches[next_];
    return absl::MakeSpan(plan_.steps.data() + launch.begin, plan_.steps.data() + launch.end);
  }
  const PreparedKernel& NextKernel() const { return *NextSteps()[0].kernel; }

  Buffer& buffer(int value) { return buffers_[value]; }

  // A step's scratch memory if that is in the arena, and its packed constant. Either may be null.
  std::byte* ScratchOf(const Plan::Step& step) const {
    return step.scratch_bytes == 0 || !step.scratch_in_arena ? nullptr
                                                             : InArena(step.scratch_offset);
  }
  const std::byte* PackedOf(const Plan::Step& step) const {
    return step.packing == kNone ? nullptr : packed_[step.packing].get();
  }

  // Gives the step's outputs the faults of the inputs that they depend on. Returns false if all
  // outputs have failed, so that the step need not run.
  bool PassFaultsOn(const Plan::Step& step) { return value_faults_.empty() || SpreadFaults(step); }

  // Notes how a step ended. Steps come in their order, but on a GPU perhaps after later ones have
  // started.
  void Record(const Plan::Step& step, const LaunchMember& member, double seconds) {
    if (!member.status.ok() || explain_ || !value_faults_.empty()) {
      RecordInFull(step, member, seconds);
    }
  }

  // Hands over the buffers that the launch was the last to need, with their sizes, and moves on to
  // the next launch.
  void FinishLaunch(absl::FunctionRef<void(Buffer, int64_t)> retire);

  // With `brief`, the results that went to shared memory are left out unless a result has failed.
  absl::StatusOr<Outcome> TakeOutcome(bool brief = false);

 private:
  void BindValues(ConstantCopies& constants);
  bool SpreadFaults(const Plan::Step& step);
  void RecordInFull(const Plan::Step& step, const LaunchMember& member, double seconds);
  int FaultOf(const Plan::Output& output) const;

  std::byte* InArena(int64_t offset) const {
    const int64_t border = plan_.arena_result_bytes;
    return offset < border ? arena_results_.get() + offset : arena_work_.get() + (offset - border);
  }

  const Plan& plan_;
  const Batch& batch_;
  const Cancellation& cancellation_;
  Bindings bindings_;
  Buffer arena_results_;
  Buffer arena_work_;
  absl::InlinedVector<Buffer, 8> buffers_;  // By value.
  std::vector<Buffer> packed_;              // One for each of the plan's packings.
  std::vector<Fault> faults_;               // Those of steps that failed.
  std::vector<int> value_faults_;           // By value, in faults_. Empty until a step fails.
  size_t next_ = 0;                         // In the plan's launches.
  absl::Status status_;
  bool explain_ = batch_.explain;
  double busy_seconds_ = 0;
  std::vector<Outcome::Step> steps_;
};

}  // namespace opmux

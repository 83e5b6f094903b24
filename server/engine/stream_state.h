// What a stream holds between its batches: its kept tensors, and whether a failure has left work
// that was sent ahead without its ground. Its batches run one at a time, so it needs no lock.
#pragma once

#include <atomic>

#include "server/engine/memory_budget.h"
#include "server/engine/plan.h"

namespace opmux {

struct KeptTensor {
  Tensor tensor;
  Accelerator* gpu = nullptr;
  std::shared_ptr<Reservation> name_charge;
  std::shared_ptr<Reservation> data_charge;  // Shared by the names of one buffer.
};

class StreamState {
 public:
  static constexpr size_t kMaxKept = kMaxBatchEntries;

  // It counts itself in `open` while it lives.
  explicit StreamState(std::atomic<int64_t>& open) : open_(open) { ++open_; }
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;
  ~StreamState() { --open_; }

  const KeptTensor* Find(absl::string_view name) const;

  // The tensors of the plan's kept_reads, if they are as when it was made.
  std::optional<std::vector<Buffer>> Bind(const Plan& plan) const;

  // Fails if the batch would leave too many names.
  absl::Status CheckRoom(const Batch& batch) const;

  // What Commit will take from its reservation.
  static double LastingBytes(const Plan& plan);

  // Whether all results succeeded. If not, every keep now reports an error.
  static bool Conclude(Outcome& outcome);

  // Releases, then keeps.
  void Commit(const Batch& batch, const Plan& plan, const Outcome& outcome, Reservation& lasting);

  // While it is set, only a batch that resumes may run.
  bool aborted = false;

 private:
  std::atomic<int64_t>& open_;
  absl::flat_hash_map<std::string, KeptTensor> kept_;
};

}  // namespace opmux

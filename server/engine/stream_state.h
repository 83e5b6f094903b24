// What a stream holds between its batches. They run one at a time, so it needs no lock.
//
// A client may send batches ahead of their replies. So after a failure in a batch that would have
// changed something, the later ones are refused until one sets `resume`.
#pragma once

#include <atomic>

#include "server/execute/outcome.h"
#include "server/memory/gpu_shares.h"
#include "server/memory/kept_tensors.h"
#include "server/models/model_upload.h"
#include "server/plan/plan_cache.h"

namespace opmux {

class StreamState {
 public:
  static constexpr size_t kMaxKept = kMaxBatchEntries;

  // It counts itself in `open` while it lives.
  explicit StreamState(std::atomic<int64_t>& open) : open_(open) { ++open_; }
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;
  ~StreamState() { --open_; }

  const KeptTensors& kept() const { return kept_; }

  // Whether the kept tensors that the plan reads have the types and places that it was made for.
  bool Fits(const Plan& plan) const;

  // The buffers of those tensors, for a plan that fits.
  std::vector<Buffer> BuffersFor(const Plan& plan) const;

  // Fails if the batch would leave too many names.
  absl::Status CheckRoom(const Batch& batch) const;

  // What Commit will take from its reservation.
  static double LastingBytes(const Plan& plan);

  // For the tensors that it would keep on GPUs, by their roots in the plan.
  using Charges = absl::flat_hash_map<int, std::shared_ptr<void>>;
  static absl::StatusOr<Charges> ChargeGpus(const Plan& plan, GpuShares& shares,
                                            const std::shared_ptr<metrics::Client>& client);

  // If any result has failed, gives an error to each one that was to be kept.
  static void FailKeepsAfterFault(Outcome& outcome);

  // For a batch whose results all succeeded: releases, and then keeps.
  void Commit(const PlannedBatch& planned, const Outcome& outcome, Reservation& lasting,
              Charges charges);

  bool aborted = false;  // Only a batch that sets `resume` may run.

  std::unique_ptr<ModelUpload> upload;  // The model that the stream is loading, if any.

 private:
  std::atomic<int64_t>& open_;
  KeptTensors kept_;
};

}  // namespace opmux

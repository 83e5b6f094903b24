// Gives a model's tensors their memory. Each is charged to the budget for as long as it lives, so
// versions of a model can share the weights that an update left alone. For one thread at a time.
#pragma once

#include "kernels/core/device.h"
#include "server/memory/memory_budget.h"

namespace opmux {

class WeightStore {
 public:
  WeightStore(HostDevice& cpu, MemoryBudget& budget)
      : cpu_(cpu), pool_(budget.pool()), reserve_(budget, Reservation::kLasting) {}

  // Sets more memory aside, from which the calls below take first. What is left of it is given back
  // when the store ends.
  absl::Status Reserve(double bytes);

  absl::StatusOr<std::shared_ptr<void>> Charge(int64_t bytes);

  // Uninitialised. The first is not charged: it is for memory that Reserve has covered.
  absl::StatusOr<Buffer> AllocateReserved(int64_t bytes);
  absl::StatusOr<Tensor> Allocate(const TensorType& type);

  // The same tensor, with a charge for its bytes.
  absl::StatusOr<Tensor> Adopt(Tensor tensor);

 private:
  HostDevice& cpu_;
  BufferPool& pool_;
  Reservation reserve_;
};

}  // namespace opmux

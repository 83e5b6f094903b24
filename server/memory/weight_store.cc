#include "server/memory/weight_store.h"

#include "kernels/core/status.h"

namespace opmux {
namespace {

constexpr int64_t kBytesPerTensor = 512;  // Its name, and the objects that hold it.

// The deleter only holds the memory and its charge, so that they end together.
Buffer WithCharge(const Buffer& memory, const std::shared_ptr<void>& charge) {
  return {memory.get(), [memory, charge](std::byte*) {}};
}

absl::Status OutOfMemory() {
  return absl::ResourceExhaustedError("the system is out of memory; lower --memory_budget");
}

}  // namespace

absl::Status WeightStore::Reserve(double bytes) {
  return reserve_.Hold(static_cast<int64_t>(std::min(bytes, 0x1p61)));
}

absl::StatusOr<std::shared_ptr<void>> WeightStore::Charge(int64_t bytes) {
  if (bytes > reserve_.bytes()) OPMUX_RETURN_IF_ERROR(reserve_.Hold(bytes - reserve_.bytes()));
  return reserve_.Split(bytes);
}

absl::StatusOr<Buffer> WeightStore::AllocateReserved(int64_t bytes) {
  if (Buffer memory = cpu_.Allocate(bytes)) return memory;
  return OutOfMemory();
}

absl::StatusOr<Tensor> WeightStore::Allocate(const TensorType& type) {
  OPMUX_ASSIGN_OR_RETURN(const auto charge, Charge(type.bytes() + kBytesPerTensor));
  const Buffer memory = pool_.AllocateExactly(type.bytes());
  if (memory == nullptr) return OutOfMemory();
  return Tensor{type, WithCharge(memory, charge)};
}

absl::StatusOr<Tensor> WeightStore::Adopt(Tensor tensor) {
  OPMUX_ASSIGN_OR_RETURN(const auto charge, Charge(tensor.type.bytes() + kBytesPerTensor));
  return Tensor{std::move(tensor.type), WithCharge(tensor.buffer, charge)};
}

}  // namespace opmux

#include "server/memory/constant_copies.h"

#include "kernels/core/status.h"

namespace opmux {
namespace {

absl::StatusOr<Buffer> Upload(const Tensor& tensor, Accelerator& gpu) {
  Buffer copy;
  OPMUX_RETURN_IF_ERROR(gpu.Allocate({tensor.type.bytes()}, {&copy, 1}));
  const TensorRef from = {&tensor.type, tensor.buffer.get()};
  const TensorRef to = {&tensor.type, copy.get()};
  LaunchMember member = {{{&from, 1}, {&to, 1}}};
  const std::shared_ptr<const Kernel> kernel = gpu.TransferKernel(Direction::kUpload);
  Launch launch = {.kernel = kernel.get(), .members = {&member, 1}};
  const std::unique_ptr<LaunchQueue> queue = gpu.OpenQueue();
  queue->Submit(launch);
  queue->Wait();
  OPMUX_RETURN_IF_ERROR(member.status);
  return copy;
}

}  // namespace

Constant::Copy& ConstantCopies::CopyOf(const Constant& constant, const Device& device,
                                       const std::string& layout) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Constant::Copy>& slot = constant.copies_[{&device, layout}];
  if (slot == nullptr) {
    std::vector<std::weak_ptr<Constant::Copy>>& all = copies_[&device];
    if (all.size() == all.capacity()) std::erase_if(all, [](auto& each) { return each.expired(); });
    all.push_back(slot = std::make_shared<Constant::Copy>());
  }
  return *slot;
}

absl::StatusOr<Buffer> ConstantCopies::OnGpu(const Constant& constant, Accelerator& gpu) {
  Constant::Copy& copy = CopyOf(constant, gpu, "");
  const auto get = [&]() -> absl::StatusOr<Buffer> {
    const std::lock_guard uploading(copy.mutex);
    if (copy.buffer == nullptr) {
      OPMUX_ASSIGN_OR_RETURN(copy.buffer, Upload(constant.host(), gpu));
    }
    return copy.buffer;
  };
  absl::StatusOr<Buffer> buffer = get();
  if (!absl::IsResourceExhausted(buffer.status())) return buffer;
  Evict(gpu);
  return get();
}

Buffer ConstantCopies::Packed(const Constant& constant, const Packing& packing) {
  Constant::Copy& copy = CopyOf(constant, cpu_, packing.layout);
  const std::lock_guard packing_once(copy.mutex);
  if (copy.buffer != nullptr || budget_.used() + packing.bytes > budget_.limit() / 2) {
    return copy.buffer;
  }
  auto charge = std::make_shared<Reservation>(budget_, Reservation::kEvictable);
  const Buffer memory =
      charge->Hold(packing.bytes).ok() ? budget_.pool().AllocateExactly(packing.bytes) : nullptr;
  if (memory == nullptr) return nullptr;
  packing.pack(constant.host().buffer.get(), memory.get());
  // The deleter only holds the memory and its charge, so that they end together.
  return copy.buffer = Buffer(memory.get(), [memory, charge](std::byte*) {});
}

bool ConstantCopies::Evict(const Device& device) {
  std::vector<Buffer> evicted;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  for (const std::weak_ptr<Constant::Copy>& each : copies_[&device]) {
    const std::shared_ptr<Constant::Copy> copy = each.lock();
    if (copy == nullptr) continue;
    const std::unique_lock idle(copy->mutex, std::try_to_lock);
    if (idle && copy->buffer.use_count() == 1) evicted.push_back(std::move(copy->buffer));
  }
  return !evicted.empty();
}

}  // namespace opmux

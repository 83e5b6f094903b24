#include "server/engine/constant_copies.h"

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
  const std::unique_ptr<Stream> stream = gpu.OpenStream();
  stream->Submit(launch);
  stream->Wait();
  OPMUX_RETURN_IF_ERROR(member.status);
  return copy;
}

}  // namespace

absl::StatusOr<Buffer> ConstantCopies::Get(const Constant& constant, Accelerator& gpu) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Constant::Copy>& slot = constant.copies[&gpu];
  if (slot == nullptr) {
    std::vector<std::weak_ptr<Constant::Copy>>& all = copies_[&gpu];
    if (all.size() == all.capacity()) std::erase_if(all, [](auto& each) { return each.expired(); });
    all.push_back(slot = std::make_shared<Constant::Copy>());
  }
  Constant::Copy& copy = *slot;
  lock.unlock();
  const auto get = [&]() -> absl::StatusOr<Buffer> {
    const std::lock_guard uploading(copy.mutex);
    if (copy.buffer == nullptr) {
      OPMUX_ASSIGN_OR_RETURN(copy.buffer, Upload(constant.host, gpu));
    }
    return copy.buffer;
  };
  absl::StatusOr<Buffer> buffer = get();
  if (!absl::IsResourceExhausted(buffer.status())) return buffer;
  Evict(gpu);
  return get();
}

void ConstantCopies::Evict(const Accelerator& gpu) {
  const std::lock_guard lock(mutex_);
  for (const std::weak_ptr<Constant::Copy>& each : copies_[&gpu]) {
    const std::shared_ptr<Constant::Copy> copy = each.lock();
    if (copy == nullptr) continue;
    const std::unique_lock idle(copy->mutex, std::try_to_lock);
    if (idle && copy->buffer.use_count() == 1) copy->buffer.reset();
  }
}

}  // namespace opmux

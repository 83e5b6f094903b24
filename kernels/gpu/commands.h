// How a GPU kernel runs: it records commands, which its device then merges and enqueues.
#pragma once

#include <bit>
#include <functional>

#include "kernels/core/walk.h"
#include "kernels/gpu/allocator.h"
#include "kernels/gpu/source.h"

namespace opmux::gpu {

// A tensor, or scratch memory seen as one. It is aligned and padded as an Accelerator's buffers
// are.
struct Array {
  static Array Of(const TensorRef& tensor) {
    return {tensor.dtype(), tensor.shape(), AddressOf(tensor.data)};
  }

  Dtype dtype;
  Shape shape;
  Address address;
};

// The arguments of a kernel.
class Words : public absl::InlinedVector<int64_t, 24> {
 public:
  using InlinedVector::InlinedVector;

  Words& Add(const Walk& walk) {
    push_back(std::ssize(walk.dims()));
    for (const Walk::Dim& dim : walk.dims()) insert(end(), {dim.size, dim.stride});
    return *this;
  }
};

inline int64_t AsWord(double value) { return std::bit_cast<int64_t>(value); }

// One step's run of one source.
struct Dispatch {
  const KernelSource& source;
  absl::InlinedVector<Address, 4> buffers;
  int64_t groups;
  Words arguments;

  // Judges the kernel's report, once it has ended.
  std::function<absl::Status(int64_t, int64_t)> check;

  // It may run at the same time as the dispatch before it, and so share its launch.
  bool independent = false;
};

// A command that fails is remembered, and fails the step.
class Commands {
 public:
  virtual ~Commands() = default;

  virtual void Run(const Dispatch& dispatch) = 0;

  virtual bool has_blas() const = 0;
  virtual void Multiply(const Gemm& gemm) = 0;

  virtual void Upload(Address to, const std::byte* from, int64_t bytes) = 0;
  virtual void Download(std::byte* to, Address from, int64_t bytes) = 0;

  // Memory for the rest of the step.
  Array Scratch(Dtype dtype, Shape shape) {
    const Address address = scratch_;
    scratch_.offset += RoundUp(Elements(shape) * SizeOf(dtype), Accelerator::kGranule);
    return {dtype, std::move(shape), address};
  }

 protected:
  Address scratch_;
};

// What it records follows from the call's types and attributes alone, so the same request gives the
// same bits. It must be safe whatever bytes its inputs hold.
class GpuKernel : public Kernel {
 public:
  virtual void Record(const KernelCall& call, Commands& commands) const = 0;
};

}  // namespace opmux::gpu

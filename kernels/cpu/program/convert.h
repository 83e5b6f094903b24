// Casts dense arrays of any length, for kernels that compute in another dtype than they store.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/core/scratch.h"
#include "kernels/cpu/loops.h"

namespace opmux::cpu {

// On the calling thread.
void Convert(const Loops& loops, Dtype to_dtype, std::byte* to, Dtype from_dtype,
             const std::byte* from, int64_t count);

// The tensor in its compute dtype: itself, or a copy that takes WidenedBytes of scratch.
const std::byte* Widened(const Loops& loops, const TensorRef& tensor, Scratch& scratch,
                         RunContext& context);
int64_t WidenedBytes(const TensorRef& tensor);
inline int64_t WidenedBytes(absl::Span<const TensorRef> tensors) {
  int64_t bytes = 0;
  for (const TensorRef& tensor : tensors) bytes += WidenedBytes(tensor);
  return bytes;
}

// These call function(T()) with the type that the dtype is computed in.
template <class Function>
void WithFloat(Dtype dtype, Function function) {
  if (dtype == Dtype::kF64) return function(double{});
  return function(float{});
}
template <class Function>
void WithNumber(Dtype dtype, Function function) {
  if (kFloats.contains(dtype)) return WithFloat(dtype, function);
  if (dtype == Dtype::kI64) return function(int64_t{});
  return function(int32_t{});
}

}  // namespace opmux::cpu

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

}  // namespace opmux::cpu

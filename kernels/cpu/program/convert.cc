#include "kernels/cpu/program/convert.h"

#include <cstring>

#include "kernels/cpu/tiles.h"

namespace opmux::cpu {

void Convert(const Loops& loops, Dtype to_dtype, std::byte* to, Dtype from_dtype,
             const std::byte* from, int64_t count) {
  absl::InlinedVector<Loop, 3> chain;
  for (const Loop loop :
       {loops.widen[from_dtype], loops.convert[ComputeDtype(from_dtype)][to_dtype],
        loops.narrow[to_dtype]}) {
    if (loop != nullptr) chain.push_back(loop);
  }
  if (chain.empty()) return static_cast<void>(std::memcpy(to, from, count * SizeOf(to_dtype)));

  constexpr int64_t kRun = 512;
  alignas(64) std::array<std::array<std::byte, kRun * 8>, 2> buffers;
  for (int64_t length = 0; count > 0; count -= length) {
    const bool tail = count < kGranule;
    length = tail ? count : std::min(kRun, count - count % kGranule);
    const std::byte* in = from;
    if (tail) {
      std::memset(buffers[1].data(), 0, kGranule * 8);
      in =
          static_cast<std::byte*>(std::memcpy(buffers[1].data(), from, count * SizeOf(from_dtype)));
    }
    for (size_t i = 0; i < chain.size(); ++i) {
      std::byte* out = i + 1 == chain.size() && !tail ? to : buffers[i % 2].data();
      chain[i](out, in, nullptr, nullptr, tail ? kGranule : length);
      in = out;
    }
    if (tail) std::memcpy(to, in, count * SizeOf(to_dtype));
    to += length * SizeOf(to_dtype);
    from += length * SizeOf(from_dtype);
  }
}

int64_t WidenedBytes(const TensorRef& tensor) {
  const Dtype wide = ComputeDtype(tensor.dtype());
  return wide == tensor.dtype() ? 0 : Scratch::Size(tensor.elements() * SizeOf(wide));
}

const std::byte* Widened(const Loops& loops, const TensorRef& tensor, Scratch& scratch,
                         RunContext& context) {
  const Dtype wide = ComputeDtype(tensor.dtype());
  if (wide == tensor.dtype()) return tensor.data;
  std::byte* copy = scratch.Take(WidenedBytes(tensor));
  Tiling(tensor.elements(), 1).Run(context, [&](int64_t begin, int64_t end, Lane /*lane*/) {
    Convert(loops, wide, copy + begin * SizeOf(wide), tensor.dtype(),
            tensor.data + begin * SizeOf(tensor.dtype()), end - begin);
  });
  return copy;
}

}  // namespace opmux::cpu

// The loops of the integer matrix product, and of the random generator.
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/integer_loops.cc"
#include "hwy/foreach_target.h"
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {
namespace {

using U64 = Vec<uint64_t>;

// The full product of the lanes' low halves.
HWY_INLINE U64 MulLow(U64 a, U64 b) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(hn::DFromV<U64>(), (hn::GetLane(a) & 0xFFFFFFFF) * (hn::GetLane(b) & 0xFFFFFFFF));
#else
  const hn::ScalableTag<uint32_t> d;
  return hn::MulEven(hn::BitCast(d, a), hn::BitCast(d, b));
#endif
}

template <class T>
HWY_FLATTEN void AddMultiple(void* sums, const void* factor, const void* row, int64_t n) {
  const hn::ScalableTag<T> d;
  T* to = static_cast<T*>(sums);
  const T* from = static_cast<const T*>(row);
  const T scale = *static_cast<const T*>(factor);
  const Vec<T> a = hn::Set(d, scale);
  int64_t i = 0;
  for (; i + kLanes<T> <= n; i += kLanes<T>) {
    const Vec<T> b = hn::LoadU(d, from + i);
    Vec<T> product;
    if constexpr (sizeof(T) == 4) {
      product = a * b;
    } else {
      const U64 crossed = MulLow(hn::ShiftRight<32>(a), b) + MulLow(a, hn::ShiftRight<32>(b));
      product = MulLow(a, b) + hn::ShiftLeft<32>(crossed);
    }
    hn::StoreU(hn::LoadU(d, to + i) + product, d, to + i);
  }
  for (; i < n; ++i) to[i] += scale * from[i];
}

// Each lane holds one word of a block in its low half. Its high half is never read.
HWY_FLATTEN void PhiloxBlocks(uint32_t* words, uint64_t key, uint64_t stream, uint64_t first,
                              int64_t blocks) {
  const hn::ScalableTag<uint64_t> d;
  constexpr int64_t kStep = kLanes<uint64_t>;
  for (int64_t block = 0; block < blocks; block += kStep) {
    const U64 counter = hn::Iota(d, 0) + hn::Set(d, first + block);
    std::array<U64, 4> x = {counter, hn::ShiftRight<32>(counter), hn::Set(d, stream),
                            hn::Set(d, stream >> 32)};
    for (uint64_t round = 0; round < 10; ++round) {
      const U64 a = MulLow(x[0], hn::Set(d, 0xD2511F53));
      const U64 b = MulLow(x[2], hn::Set(d, 0xCD9E8D57));
      x = {hn::ShiftRight<32>(b) ^ x[1] ^ hn::Set(d, key + round * 0x9E3779B9), b,
           hn::ShiftRight<32>(a) ^ x[3] ^ hn::Set(d, (key >> 32) + round * 0xBB67AE85), a};
    }
    std::array<uint64_t, kStep> lanes;
    for (int word = 0; word < 4; ++word) {
      hn::StoreU(x[word], d, lanes.data());
      for (int64_t i = 0; i < kStep; ++i) words[4 * (block + i) + word] = lanes[i];
    }
  }
}

void AddLoops(Loops& loops) {
  loops.add_multiple[Dtype::kI32] = &AddMultiple<uint32_t>;
  loops.add_multiple[Dtype::kI64] = &AddMultiple<uint64_t>;
  loops.philox = &PhiloxBlocks;
}

}  // namespace
}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opmux::cpu {
OPMUX_DISPATCH(AddIntegerLoops)
}  // namespace opmux::cpu
#endif

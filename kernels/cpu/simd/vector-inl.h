// Vector helpers that behave alike on every target, NaN included.
#if defined(OPMUX_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_VECTOR_INL_H_
#undef OPMUX_VECTOR_INL_H_
#else
#define OPMUX_VECTOR_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <concepts>
#include <limits>
#include <type_traits>

#include "hwy/highway.h"
#include "kernels/cpu/loops.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Vec = hn::Vec<hn::ScalableTag<T>>;
template <class V>
using Lane = hn::TFromV<V>;
using F32 = Vec<float>;
using F64 = Vec<double>;

template <class V>
inline constexpr bool kIsFloat = std::is_floating_point_v<Lane<V>>;

template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());

template <class T>
inline constexpr Dtype kDtypeOf = std::is_same_v<T, float>     ? Dtype::kF32
                                  : std::is_same_v<T, double>  ? Dtype::kF64
                                  : std::is_same_v<T, int32_t> ? Dtype::kI32
                                                               : Dtype::kI64;

// `value` in every lane of a vector like the first argument.
template <class V, class T>
HWY_INLINE V Like(V /*vector*/, T value) {
  return hn::Set(hn::DFromV<V>(), static_cast<Lane<V>>(value));
}

template <class V>
HWY_INLINE auto Bits(V x) {
  return hn::BitCast(hn::RebindToSigned<hn::DFromV<V>>(), x);
}

template <class V>
HWY_INLINE auto AsFloat(V bits) {
  return hn::BitCast(hn::RebindToFloat<hn::DFromV<V>>(), bits);
}

template <class V, class M>
HWY_INLINE bool All(V /*vector*/, M mask) {
  return hn::AllTrue(hn::DFromV<V>(), mask);
}

// Highway's != is false on NaN, and its <= takes no integers.
template <class V>
HWY_INLINE auto NotEqual(V a, V b) {
  return hn::Not(a == b);
}

template <class V>
HWY_INLINE auto LessEqual(V a, V b) {
  if constexpr (kIsFloat<V>) {
    return a <= b;
  } else {
    return hn::Not(b < a);
  }
}

template <class V>
HWY_INLINE auto IsNan(V x) {
  return NotEqual(x, x);
}

// Both give x when either is NaN, as the x86 instructions do.
template <class V>
HWY_INLINE V AtLeast(V x, V low) {
  return HWY_TARGET == HWY_SCALAR ? hn::IfThenElse(low > x, low, x) : hn::Max(low, x);
}

template <class V>
HWY_INLINE V AtMost(V x, V high) {
  return HWY_TARGET == HWY_SCALAR ? hn::IfThenElse(high < x, high, x) : hn::Min(high, x);
}

template <class V>
HWY_INLINE V Clamp(V x, double low, double high) {
  return AtMost(AtLeast(x, Like(x, low)), Like(x, high));
}

// Both give NaN when either is NaN.
template <class V>
HWY_INLINE V Maximum(V a, V b) {
  return kIsFloat<V> ? hn::IfThenElse(IsNan(b), b, AtLeast(a, b)) : hn::Max(a, b);
}

template <class V>
HWY_INLINE V Minimum(V a, V b) {
  return kIsFloat<V> ? hn::IfThenElse(IsNan(b), b, AtMost(a, b)) : hn::Min(a, b);
}

// c0 + x * (c1 + x * (...)).
template <class V, class... Rest>
HWY_INLINE V Horner(V x, Lane<V> c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Like(x, c0);
  } else {
    return hn::MulAdd(Horner(x, rest...), x, Like(x, c0));
  }
}

// The same polynomial in pairs of terms, which halves the chain of dependent instructions.
template <class V, class... Rest>
HWY_INLINE V Paired(V x, Lane<V> c0, Lane<V> c1, Rest... rest) {
  const V low = Horner(x, c0, c1);
  if constexpr (sizeof...(rest) == 0) {
    return low;
  } else if constexpr (sizeof...(rest) == 1) {
    return hn::MulAdd(Like(x, rest...), x * x, low);
  } else {
    return hn::MulAdd(Paired(x, rest...), x * x, low);
  }
}

// Calls at(tag, i) on whole vectors, then on the remaining single lanes.
template <class T, class At>
HWY_INLINE void Sweep(int64_t n, At at) {
  const int64_t whole = n - n % kLanes<T>;
#pragma GCC unroll 2
  for (int64_t i = 0; i < whole; i += kLanes<T>) at(hn::ScalableTag<T>(), i);
  for (int64_t i = whole; i < n; ++i) at(hn::CappedTag<T, 1>(), i);
}

// These two load and store a whole vector, or only its first `count` lanes. The other lanes load as
// 0, and their memory is not touched.
template <class T>
struct AllLanes {
  HWY_INLINE Vec<T> Load(const T* from) const { return hn::LoadU(hn::ScalableTag<T>(), from); }
  HWY_INLINE void Store(Vec<T> v, T* to) const { hn::StoreU(v, hn::ScalableTag<T>(), to); }
};

template <class T>
class FirstLanes {
 public:
#if HWY_TARGET <= HWY_AVX2
  HWY_INLINE explicit FirstLanes(int64_t count) : mask_(hn::FirstN(D(), count)) {}
  HWY_INLINE Vec<T> Load(const T* from) const { return hn::MaskedLoad(mask_, D(), from); }
  HWY_INLINE void Store(Vec<T> v, T* to) const { hn::BlendedStore(v, mask_, D(), to); }

 private:
  using D = hn::ScalableTag<T>;
  hn::Mask<D> mask_;
#else
  explicit FirstLanes(int64_t count) : count_(count) {}
  HWY_INLINE Vec<T> Load(const T* from) const {
    std::array<T, kLanes<T>> lanes = {};
    std::copy_n(from, count_, lanes.begin());
    return AllLanes<T>().Load(lanes.data());
  }
  HWY_INLINE void Store(Vec<T> v, T* to) const {
    std::array<T, kLanes<T>> lanes;
    AllLanes<T>().Store(v, lanes.data());
    std::copy_n(lanes.begin(), count_, to);
  }

 private:
  int64_t count_;
#endif
};

// Calls at(part, i) for each vector of n elements, where `part` is one of those two.
template <class T, class At>
HWY_INLINE void SweepInParts(int64_t n, At at) {
  int64_t i = 0;
  for (; i + kLanes<T> <= n; i += kLanes<T>) at(AllLanes<T>(), i);
  if (i < n) at(FirstLanes<T>(n - i), i);
}

// Applies a scalar function to each lane: for rare inputs, and for what SIMD has no instruction.
template <class F, class V>
HWY_NOINLINE V EachLane(F function, V a, V b) {
  const hn::DFromV<V> d;
  std::array<Lane<V>, hn::MaxLanes(d)> left;
  std::array<Lane<V>, hn::MaxLanes(d)> right;
  hn::StoreU(a, d, left.data());
  hn::StoreU(b, d, right.data());
  for (size_t i = 0; i < left.size(); ++i) {
    left[i] = static_cast<Lane<V>>(function(left[i], right[i]));
  }
  return hn::LoadU(d, left.data());
}

// Keeps `y` in the `good` lanes and takes the others from function(a, b), so that no lane's result
// depends on its neighbours.
template <class M, class F, class V>
HWY_INLINE V Patch(M good, V y, F function, V a, V b) {
  if (HWY_LIKELY(All(y, good))) return y;
  return hn::IfThenElse(good, y, EachLane(function, a, b));
}

}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// Folding a row of memory to one value, in an order that depends only on its length.
#if defined(OPMUX_FOLD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_FOLD_INL_H_
#undef OPMUX_FOLD_INL_H_
#else
#define OPMUX_FOLD_INL_H_
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {

template <Fold kFold, class V>
HWY_INLINE V Combine(V a, V b) {
  if constexpr (kFold == Fold::kSum) return a + b;
  if constexpr (kFold == Fold::kProd) return a * b;
  if constexpr (kFold == Fold::kMax) return Maximum(a, b);
  if constexpr (kFold == Fold::kMin) return Minimum(a, b);
}

template <Fold kFold, class T>
constexpr T Identity() {
  using Limits = std::numeric_limits<T>;
  if (kFold == Fold::kMax) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (kFold == Fold::kMin) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return kFold == Fold::kProd ? 1 : 0;
}

template <Fold kFold, class V>
HWY_INLINE auto AcrossLanes(V x) {
  const hn::DFromV<V> d;
  if constexpr (hn::MaxLanes(d) == 1) {
    return x;
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<decltype(d)> half;
    return AcrossLanes<kFold>(Combine<kFold>(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
#endif
  }
}

// No accumulator takes more than this many terms in a row of up to kLongestRow, which bounds the
// error of a sum by about as many half ULPs at each of the two levels.
inline constexpr int64_t kRun = 16;
template <class T>
inline constexpr int64_t kLongestRow = 4 * kLanes<T> * kRun * kRun;

// The fold of the n terms that terms(i) gives, a vector at a time. There is a whole vector of
// them. Unless they are all whole vectors, some are asked for twice.
template <Fold kFold, class T, class Terms>
HWY_INLINE T FoldTerms(int64_t n, Terms terms) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kStep = kLanes<T>;
  const Vec<T> identity = hn::Set(d, Identity<kFold, T>());
  const auto take = [&](Vec<T> so_far, int64_t at)
                        HWY_ATTR { return Combine<kFold>(so_far, terms(at)); };
  Vec<T> total = identity;
  int64_t i = 0;
  while (i + 4 * kStep <= n) {
    Vec<T> a = identity, b = identity, c = identity, e = identity;
    const int64_t last = std::min(n - 4 * kStep, i + 4 * kStep * (kRun - 1));
    for (; i <= last; i += 4 * kStep) {
      a = take(a, i);
      b = take(b, i + kStep);
      c = take(c, i + 2 * kStep);
      e = take(e, i + 3 * kStep);
    }
    total = Combine<kFold>(total, Combine<kFold>(Combine<kFold>(a, b), Combine<kFold>(c, e)));
  }
  for (; i + kStep <= n; i += kStep) total = take(total, i);
  if (i < n) {  // The last vector overlaps the one before.
    total = hn::IfThenElse(hn::FirstN(d, kStep - (n - i)), total, take(total, n - kStep));
  }
  return hn::GetLane(AcrossLanes<kFold>(total));
}

// The fold of map(x[i]).
template <Fold kFold, class T, class Map>
HWY_INLINE T FoldRow(const T* x, int64_t n, Map map) {
  if (n >= kLanes<T>) {
    return FoldTerms<kFold, T>(
        n, [&](int64_t i) HWY_ATTR { return map(hn::LoadU(hn::ScalableTag<T>(), x + i)); });
  }
  const hn::CappedTag<T, 1> single;
  auto total = hn::Set(single, Identity<kFold, T>());
  for (int64_t i = 0; i < n; ++i) total = Combine<kFold>(total, map(hn::LoadU(single, x + i)));
  return hn::GetLane(total);
}

template <Fold kFold, class T>
HWY_INLINE T FoldRow(const T* x, int64_t n) {
  return FoldRow<kFold>(x, n, [](auto v) HWY_ATTR { return v; });
}

}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// Ops on a whole row that fits in cache, so that their several passes read memory once.
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/row_loops.cc"
#include "hwy/foreach_target.h"

#include "kernels/cpu/simd/exp-inl.h"
#include "kernels/cpu/simd/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {
namespace {

// out[i] = at(i), a vector at a time. The last vector overlaps, and is computed first in case
// `at` reads `out`.
template <class T, class At>
HWY_INLINE void FillRow(T* out, int64_t n, At at) {
  const hn::ScalableTag<T> d;
  const int64_t last = n - kLanes<T>;
  const Vec<T> end = at(last);
#pragma GCC unroll 2
  for (int64_t i = 0; i < last; i += kLanes<T>) hn::StoreU(at(i), d, out + i);
  hn::StoreU(end, d, out + last);
}

// It may miss a NaN, which then spoils the sum all the same.
template <class T>
HWY_INLINE std::pair<T, T> RangeOf(const T* x, int64_t n) {
  const hn::ScalableTag<T> d;
  Vec<T> low = hn::LoadU(d, x + n - kLanes<T>);
  Vec<T> high = low;
  int64_t i = 0;
  for (; i + 2 * kLanes<T> <= n; i += 2 * kLanes<T>) {
    const Vec<T> a = hn::LoadU(d, x + i);
    const Vec<T> b = hn::LoadU(d, x + i + kLanes<T>);
    low = hn::Min(low, hn::Min(a, b));
    high = hn::Max(high, hn::Max(a, b));
  }
  const Vec<T> rest = hn::LoadU(d, x + std::min(i, n - kLanes<T>));
  return {hn::GetLane(AcrossLanes<Fold::kMin>(hn::Min(low, rest))),
          hn::GetLane(AcrossLanes<Fold::kMax>(hn::Max(high, rest)))};
}

// Exp without its branch, for results that are normal numbers, or NaN.
HWY_INLINE F32 NormalExp(F32 x) {
  const Power power = Expm1Parts(x);
  const F32 scale = ScaleNormal(Like(x, 1), power.rounded);
  return hn::MulAdd(power.fraction, scale, scale);
}

HWY_INLINE F64 NormalExp(F64 x) { return Exp(x); }

template <class T, bool kLog>
HWY_FLATTEN void Softmax(void* to, const void* from, int64_t n) {
  const hn::ScalableTag<T> d;
  const T* x = static_cast<const T*>(from);
  T* out = static_cast<T*>(to);
  const auto [low, high] = RangeOf(x, n);
  const Vec<T> top = hn::Set(d, high);
  const auto sum_of = [&](auto exp) HWY_ATTR {
    return FoldTerms<Fold::kSum, T>(n, [&](int64_t i) HWY_ATTR {
      const Vec<T> term = exp(hn::LoadU(d, x + i) - top);
      if constexpr (!kLog) hn::StoreU(term, d, out + i);
      return term;
    });
  };
  const T sum = sizeof(T) == 4 && high - low < 86
                    ? sum_of([](Vec<T> v) HWY_ATTR { return NormalExp(v); })
                    : sum_of([](Vec<T> v) HWY_ATTR { return Exp(v); });
  if constexpr (kLog) {
    const Vec<T> shift = hn::Set(d, std::log(sum));
    FillRow(out, n, [&](int64_t i) HWY_ATTR { return hn::LoadU(d, x + i) - top - shift; });
  } else {
    const Vec<T> scale = hn::Set(d, 1 / sum);
    FillRow(out, n, [&](int64_t i) HWY_ATTR { return hn::LoadU(d, out + i) * scale; });
  }
}

// The weights that it flushes to 0 are too small to count, and would slow the product after it.
template <class T>
HWY_FLATTEN double WeighScores(void* data, const void* mask, double scale, int64_t n) {
  const hn::ScalableTag<T> d;
  T* scores = static_cast<T*>(data);
  const T* addends = static_cast<const T*>(mask);
  const Vec<T> factor = hn::Set(d, static_cast<T>(scale));
  const Vec<T> hidden = hn::Set(d, -std::numeric_limits<T>::infinity());
  const auto logits = [&](int64_t i) HWY_ATTR {
    const Vec<T> scaled = hn::LoadU(d, scores + i) * factor;
    return addends != nullptr ? scaled + hn::LoadU(d, addends + i) : scaled;
  };
  const int64_t last = (n - 1) / kLanes<T> * kLanes<T>;
  Vec<T> high = hn::IfThenElse(hn::FirstN(d, n - last), logits(last), hidden);
  hn::StoreU(high, d, scores + last);
  Vec<T> other = high;
#pragma GCC unroll 2
  for (int64_t i = 0; i < last; i += kLanes<T>) {
    const Vec<T> each = logits(i);
    hn::StoreU(each, d, scores + i);
    high = hn::Max(std::exchange(other, high), each);
  }
  const T highest = hn::GetLane(AcrossLanes<Fold::kMax>(hn::Max(high, other)));
  const Vec<T> top = hn::Set(d, highest == -std::numeric_limits<T>::infinity() ? 0 : highest);
  return FoldTerms<Fold::kSum, T>(last + kLanes<T>, [&](int64_t i) HWY_ATTR {
    const Vec<T> x = hn::LoadU(d, scores + i) - top;
    const Vec<T> weight =
        hn::IfThenZeroElse(x < Like(x, sizeof(T) == 4 ? -86 : -700), NormalExp(x));
    hn::StoreU(weight, d, scores + i);
    return weight;
  });
}

template <class T>
HWY_FLATTEN void ScaleRows(void* out, int64_t out_stride, const void* x, const void* factors,
                           int64_t rows, int64_t n) {
  for (int64_t row = 0; row < rows; ++row) {
    const Vec<T> factor = hn::Set(hn::ScalableTag<T>(), static_cast<const T*>(factors)[row]);
    SweepInParts<T>(n, [&](auto part, int64_t i) HWY_ATTR {
      part.Store(part.Load(static_cast<const T*>(x) + row * n + i) * factor,
                 static_cast<T*>(out) + row * out_stride + i);
    });
  }
}

template <class T, bool kCentre>
HWY_FLATTEN bool Normalize(void* to, const void* from, int64_t n, const RowLoops::Affine& affine) {
  const hn::ScalableTag<T> d;
  const T* x = static_cast<const T*>(from);
  const T count = static_cast<T>(n);
  // The mean is kept in two parts, because rounding it to T can lose more than the spread.
  T mean = 0;
  T rest = 0;
  if constexpr (kCentre) {
    mean = FoldRow<Fold::kSum>(x, n) / count;
    rest = FoldRow<Fold::kSum>(x, n, [&](auto v) HWY_ATTR { return v - Like(v, mean); }) / count;
  }
  const auto centre = [&](auto v)
                          HWY_ATTR { return kCentre ? v - Like(v, mean) - Like(v, rest) : v; };
  const T squares =
      FoldRow<Fold::kSum>(x, n, [&](auto v) HWY_ATTR { return centre(v) * centre(v); });
  const double variance = static_cast<double>(squares) / static_cast<double>(n) + affine.eps;
  if (!std::isfinite(variance) || (sizeof(T) == 4 && variance < 1e-30)) return false;

  const Vec<T> scale = hn::Set(d, static_cast<T>(1 / std::sqrt(variance)));
  const T* weight = static_cast<const T*>(affine.weight);
  const T* bias = static_cast<const T*>(affine.bias);
  FillRow(static_cast<T*>(to), n, [&](int64_t i) HWY_ATTR {
    const Vec<T> y = centre(hn::LoadU(d, x + i)) * scale;
    if (bias != nullptr) return hn::MulAdd(y, hn::LoadU(d, weight + i), hn::LoadU(d, bias + i));
    return weight != nullptr ? y * hn::LoadU(d, weight + i) : y;
  });
  return true;
}

template <class T>
HWY_FLATTEN void BlendRows(void* out, const void* x, int64_t stride, const void* weights,
                           int64_t taps, int64_t n) {
  Sweep<T>(n, [&](auto d, int64_t i) HWY_ATTR {
    auto sum = hn::Neg(hn::Zero(d));  // Adding to -0 keeps the sign of a zero.
    for (int64_t tap = 0; tap < taps; ++tap) {
      sum = hn::MulAdd(hn::Set(d, static_cast<const T*>(weights)[tap]),
                       hn::LoadU(d, static_cast<const T*>(x) + tap * stride + i), sum);
    }
    hn::StoreU(sum, d, static_cast<T*>(out) + i);
  });
}

// x[index] for indices below kVectors whole vectors. Shuffles are many times faster than a gather.
template <int kVectors, class D, class Index>
HWY_INLINE auto PickNear(D d, const hn::TFromD<D>* x, Index index) {
  constexpr int kCount = hn::MaxLanes(D());
  const hn::RebindToSigned<D> di;
  const auto lanes = hn::IndicesFromVec(d, hn::And(index, hn::Set(di, kCount - 1)));
  auto picked = hn::TableLookupLanes(hn::LoadU(d, x), lanes);
  for (int at = kCount; at < kVectors * kCount; at += kCount) {
    picked = hn::IfThenElse(hn::RebindMask(d, index > hn::Set(di, at - 1)),
                            hn::TableLookupLanes(hn::LoadU(d, x + at), lanes), picked);
  }
  return picked;
}

template <class T>
HWY_FLATTEN void BlendNeighbours(void* out, const void* x, const void* first, const void* weights,
                                 int64_t taps, int64_t n) {
  const auto* starts = static_cast<const hwy::MakeSigned<T>*>(first);
  const auto* row = static_cast<const T*>(x);
  Sweep<T>(n, [&]<class D>(D d, int64_t i) HWY_ATTR {
    const auto blend = [&](auto values_of) HWY_ATTR {
      auto sum = hn::Neg(hn::Zero(d));  // Adding to -0 keeps the sign of a zero.
      for (int64_t tap = 0; tap < taps; ++tap) {
        const auto weight = hn::LoadU(d, static_cast<const T*>(weights) + tap * n + i);
        sum = hn::MulAdd(weight, hn::IfThenZeroElse(weight == hn::Zero(d), values_of(tap)), sum);
      }
      hn::StoreU(sum, d, static_cast<T*>(out) + i);
    };
    const hn::RebindToSigned<D> di;
    const auto index = hn::LoadU(di, starts + i);
    if constexpr (constexpr int kCount = hn::MaxLanes(D()); kCount >= 8) {
      const auto near = index - hn::Set(di, starts[i]);
      const T* from = row + starts[i];
      const int64_t vectors = (starts[i + kCount - 1] - starts[i]) / kCount + 1;
      if (vectors <= 2) {
        return blend([&](int64_t tap) HWY_ATTR { return PickNear<2>(d, from + tap, near); });
      }
      if (vectors <= 4) {
        return blend([&](int64_t tap) HWY_ATTR { return PickNear<4>(d, from + tap, near); });
      }
    }
    blend([&](int64_t tap) HWY_ATTR { return hn::GatherIndex(d, row + tap, index); });
  });
}

template <class T>
void AddRows(Loops& loops) {
  loops.rows[kDtypeOf<T>] = {&Softmax<T, false>, &Softmax<T, true>,   &WeighScores<T>,
                             &ScaleRows<T>,      &Normalize<T, true>, &Normalize<T, false>};
  loops.filters[kDtypeOf<T>] = {&BlendRows<T>, &BlendNeighbours<T>};
}

void AddLoops(Loops& loops) {
  AddRows<float>(loops);
  AddRows<double>(loops);
}

}  // namespace
}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opmux::cpu {
OPMUX_DISPATCH(AddRowLoops)
}  // namespace opmux::cpu
#endif

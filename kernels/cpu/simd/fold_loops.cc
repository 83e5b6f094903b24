// The leaves of reductions, and topk's search.
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/fold_loops.cc"
#include "hwy/foreach_target.h"

#include "kernels/cpu/simd/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {
namespace {

template <Fold kFold, class T>
HWY_FLATTEN void FoldRows(void* out, const void* x, int64_t rows, int64_t width) {
  for (int64_t row = 0; row < rows; ++row) {
    static_cast<T*>(out)[row] = FoldRow<kFold>(static_cast<const T*>(x) + row * width, width);
  }
}

template <Fold kFold, class T>
HWY_FLATTEN void FoldColumns(void* out, const void* x, int64_t rows, int64_t width, bool resume) {
  T* totals = static_cast<T*>(out);
  if (!resume) std::fill_n(totals, width, Identity<kFold, T>());
  const T* from = static_cast<const T*>(x);
  for (; rows >= 4; rows -= 4, from += 4 * width) {  // Four at once spare most stores.
    Sweep<T>(width, [&](auto d, int64_t i) HWY_ATTR {
      auto total = hn::LoadU(d, totals + i);
#pragma GCC unroll 4
      for (int row = 0; row < 4; ++row) {
        total = Combine<kFold>(total, hn::LoadU(d, from + row * width + i));
      }
      hn::StoreU(total, d, totals + i);
    });
  }
  for (; rows > 0; --rows, from += width) {
    Sweep<T>(width, [&](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(Combine<kFold>(hn::LoadU(d, totals + i), hn::LoadU(d, from + i)), d, totals + i);
    });
  }
}

template <class T>
HWY_FLATTEN int64_t FindBeyond(const void* row, int64_t n, const void* bar, bool above) {
  const T* x = static_cast<const T*>(row);
  const auto first_hit = [&](auto d, int64_t i) HWY_ATTR {
    const auto value = hn::LoadU(d, x + i);
    const auto limit = hn::Set(d, *static_cast<const T*>(bar));
    const auto high = above ? value : limit;
    const auto low = above ? limit : value;
    return hn::FindFirstTrue(d, hn::Not(hn::Or(LessEqual(high, low), IsNan(low))));
  };
  int64_t i = 0;
  for (; i + kLanes<T> <= n; i += kLanes<T>) {
    if (const intptr_t hit = first_hit(hn::ScalableTag<T>(), i); hit >= 0) return i + hit;
  }
  while (i < n && first_hit(hn::CappedTag<T, 1>(), i) < 0) ++i;
  return i;
}

template <Fold kFold, class T>
void AddFold(Loops& loops) {
  loops.folds[static_cast<size_t>(kFold)][kDtypeOf<T>] = {&FoldRows<kFold, T>,
                                                          &FoldColumns<kFold, T>, kLongestRow<T>};
}

template <class T>
void AddFolds(Loops& loops) {
  if constexpr (!std::is_same_v<T, int32_t>) AddFold<Fold::kSum, T>(loops);
  if constexpr (sizeof(T) == 8) AddFold<Fold::kProd, T>(loops);
  AddFold<Fold::kMax, T>(loops);
  AddFold<Fold::kMin, T>(loops);
  loops.find_beyond[kDtypeOf<T>] = &FindBeyond<T>;
}

void AddLoops(Loops& loops) {
  AddFolds<float>(loops);
  AddFolds<double>(loops);
  AddFolds<int32_t>(loops);
  AddFolds<int64_t>(loops);
}

}  // namespace
}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opmux::cpu {
OPMUX_DISPATCH(AddFoldLoops)
}  // namespace opmux::cpu
#endif

// Makes the Loops of an elementwise op from its body: a lambda from vectors to a vector or a mask.
#if defined(OPMUX_BODY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_BODY_INL_H_
#undef OPMUX_BODY_INL_H_
#else
#define OPMUX_BODY_INL_H_
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {

template <class... T>
struct Types {};
inline constexpr Types<float> kF32Only;
inline constexpr Types<int32_t> kBoolOnly;
inline constexpr Types<float, double> kFloat;
inline constexpr Types<int32_t, int64_t> kInteger;
inline constexpr Types<float, double, int32_t, int64_t> kNumber;

// What the body of an op that can fail returns. `value` is ignored where `bad` is set.
template <class V>
struct Checked {
  V value;
  hn::Mask<hn::DFromV<V>> bad;
};

// A mask as i32 lanes of 0 and 1.
template <class T, class M>
HWY_INLINE auto MaskToBools(M mask) {
  const hn::ScalableTag<T> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  const auto ones = hn::ShiftRight<8 * sizeof(T) - 1>(hn::BitCast(du, hn::VecFromMask(d, mask)));
  const hn::Rebind<int32_t, decltype(d)> di;
  if constexpr (sizeof(T) == 4) {
    return hn::BitCast(di, ones);
  } else {
    return hn::BitCast(di, hn::TruncateTo(hn::RebindToUnsigned<decltype(di)>(), ones));
  }
}

template <class V>
HWY_INLINE void StoreAt(V value, void* out, int64_t i) {
  hn::StoreU(value, hn::DFromV<V>(), static_cast<Lane<V>*>(out) + i);
}

template <class T, class F>
HWY_INLINE auto CallBody(const void* a, const void* b, const void* c, int64_t i) {
  using V = Vec<T>;
  const auto load = [i](const void* from) HWY_ATTR {
    return hn::LoadU(hn::ScalableTag<T>(), static_cast<const T*>(from) + i);
  };
  if constexpr (std::is_invocable_v<F, V>) {
    return F()(load(a));
  } else if constexpr (std::is_invocable_v<F, V, V>) {
    return F()(load(a), load(b));
  } else {
    return F()(load(a), load(b), load(c));
  }
}

template <class T, class F>
HWY_FLATTEN bool BodyLoop(void* out, const void* a, const void* b, const void* c, int64_t n) {
  const hn::ScalableTag<T> d;
  using Result = decltype(CallBody<T, F>(a, b, c, 0));
#pragma GCC unroll 2
  for (int64_t i = 0; i < n; i += kLanes<T>) {
    const Result result = CallBody<T, F>(a, b, c, i);
    if constexpr (std::is_same_v<Result, Checked<Vec<T>>>) {
      if (!hn::AllFalse(d, result.bad)) return false;
      StoreAt(result.value, out, i);
    } else if constexpr (std::is_same_v<Result, hn::Mask<decltype(d)>>) {
      StoreAt(MaskToBools<T>(result), out, i);
    } else {
      StoreAt(result, out, i);
    }
  }
  return true;
}

class BodyTable {
 public:
  explicit BodyTable(Loops& loops) : loops_(loops) {}

  // An op may have one call for some types and another for the rest.
  template <class... T, class F>
  Body& operator()(const std::string& name, Types<T...> /*types*/, F /*body*/) {
    Body& body = loops_.bodies[name];
    ((body.loops[kDtypeOf<T>] = &BodyLoop<T, F>), ...);
    return body;
  }

  void Alias(const std::string& name, const std::string& original) {
    const Body body = loops_.bodies.at(original);
    loops_.bodies[name] = body;
  }

 private:
  Loops& loops_;
};

}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

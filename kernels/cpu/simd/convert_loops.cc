// Conversions between dtypes. Highway's own lose NaN, truncate or round twice in places.
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/convert_loops.cc"
#include "hwy/foreach_target.h"

#include "kernels/cpu/simd/body-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {
namespace {

using I32 = Vec<int32_t>;
constexpr hn::ScalableTag<int32_t> kI32s;

// How each narrow dtype is stored. Pack rounds or wraps, and leaves the bits in an i32's low end.
template <class T>
struct IntegerFormat {
  using Stored = T;
  template <class V>
  static HWY_INLINE I32 Widen(V stored) {
    return hn::PromoteTo(kI32s, stored);
  }
  static HWY_INLINE I32 Pack(I32 x) { return x; }
  static HWY_INLINE I32 Round(I32 x) {
    constexpr int kSpare = 32 - 8 * sizeof(T);
    if constexpr (std::is_unsigned_v<T>) return hn::And(x, Like(x, std::numeric_limits<T>::max()));
    return hn::ShiftRight<kSpare>(hn::ShiftLeft<kSpare>(x));
  }
  using Computed = int32_t;
};

struct BoolFormat : IntegerFormat<uint8_t> {
  template <class V>
  static HWY_INLINE I32 Widen(V stored) {
    return hn::Min(hn::PromoteTo(kI32s, stored), hn::Set(kI32s, 1));
  }
};

struct Bf16Format {
  using Stored = uint16_t;
  using Computed = float;
  template <class V>
  static HWY_INLINE F32 Widen(V stored) {
    return AsFloat(hn::ShiftLeft<16>(hn::PromoteTo(kI32s, stored)));
  }
  static HWY_INLINE I32 Pack(F32 x) { return hn::ShiftRight<16>(Nearest(x)); }
  static HWY_INLINE F32 Round(F32 x) {
    return AsFloat(hn::And(Nearest(x), hn::Set(kI32s, -0x10000)));
  }
  // The result is in the upper half.
  static HWY_INLINE I32 Nearest(F32 x) {
    const I32 bits = Bits(x);
    const I32 odd = hn::And(hn::ShiftRight<16>(bits), Like(bits, 1));
    return Bits(hn::IfThenElse(IsNan(x), Like(x, NAN), AsFloat(bits + odd + Like(bits, 0x7FFF))));
  }
};

struct F16Format {
  using Stored = uint16_t;
  using Computed = float;
#if HWY_TARGET <= HWY_AVX2  // F16C
  using Halves = hn::Rebind<hwy::float16_t, hn::ScalableTag<float>>;
  template <class V>
  static HWY_INLINE F32 Widen(V stored) {
    return hn::PromoteTo(hn::DFromV<F32>(), hn::BitCast(Halves(), stored));
  }
  static HWY_INLINE auto Pack(F32 x) {
    return hn::BitCast(hn::Rebind<uint16_t, Halves>(), hn::DemoteTo(Halves(), x));
  }
  static HWY_INLINE F32 Round(F32 x) { return Widen(Pack(x)); }
#else
  template <class V>
  static HWY_INLINE F32 Widen(V stored) {
    return Unpack(hn::PromoteTo(kI32s, stored));
  }
  static HWY_INLINE F32 Unpack(I32 half) {
    const I32 magnitude = hn::And(half, Like(half, 0x7FFF));
    const F32 shifted = AsFloat(hn::ShiftLeft<13>(magnitude));
    const I32 special =
        hn::IfThenElseZero(magnitude > Like(half, 0x7BFF), Bits(Like(shifted, INFINITY)));
    const I32 sign = hn::ShiftLeft<16>(hn::Xor(half, magnitude));
    return AsFloat(hn::Or3(Bits(shifted * Like(shifted, 0x1p112F)), special, sign));
  }
  static HWY_INLINE I32 Pack(F32 x) {
    const F32 a = hn::Abs(x);
    const I32 bits = Bits(a);
    // Adding 0.5 leaves a subnormal half, correctly rounded, in the low bits.
    const I32 subnormal = Bits(a + Like(a, 0.5)) - Bits(Like(a, 0.5));
    const I32 odd = hn::And(hn::ShiftRight<13>(bits), Like(bits, 1));
    const I32 normal = hn::ShiftRight<13>(bits + Like(bits, 0xFFF - (112 << 23)) + odd);
    I32 half = hn::IfThenElse(bits < Bits(Like(a, 0x1p-14F)), subnormal,
                              hn::Min(normal, Like(bits, 0x7C00)));
    half = hn::IfThenElse(bits > Bits(Like(a, INFINITY)), Like(bits, 0x7E00), half);
    return hn::Or(half, hn::And(hn::ShiftRight<16>(Bits(x)), Like(bits, 0x8000)));
  }
  static HWY_INLINE F32 Round(F32 x) { return Unpack(Pack(x)); }
#endif
};

template <class Stored, class V>
HWY_INLINE auto LowBits(V x) {
  using Unsigned = std::make_unsigned_t<Stored>;
  const hn::DFromV<V> d;
  if constexpr (sizeof(Lane<V>) == sizeof(Stored)) {
    return x;
  } else {
    return hn::TruncateTo(hn::Rebind<Unsigned, decltype(d)>(),
                          hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), x));
  }
}

// Keeps, in one sticky bit, whether the lowest kDropped bits held anything. Rounding the result to
// at least two bits fewer then gives what rounding the original would.
template <int kDropped, class V>
HWY_INLINE V Sticky(V bits) {
  const V low = Like(bits, (int64_t{1} << kDropped) - 1);
  return hn::AndNot(low, hn::Or(bits, hn::And(bits, low) + low));
}

template <class V>
HWY_INLINE auto ToF32(V x) {
  const hn::Rebind<float, hn::DFromV<V>> d;
  // The scalar DemoteTo clamps to the largest finite value.
  if constexpr (HWY_TARGET == HWY_SCALAR) return hn::Set(d, static_cast<float>(hn::GetLane(x)));
  return hn::DemoteTo(d, x);
}

// Exact, except that an i64 beyond 2^53 is rounded, or with kForNarrowing made sticky.
template <bool kForNarrowing, class V>
HWY_INLINE F64 ToF64(V x) {
  const hn::DFromV<F64> d;
  if constexpr (std::is_same_v<Lane<V>, double>) {
    return x;
  } else if constexpr (sizeof(Lane<V>) == 4) {
    return hn::PromoteTo(d, x);
  } else if constexpr (kForNarrowing) {
    const auto large = hn::Abs(x) > Like(x, int64_t{1} << 53);
    return hn::ConvertTo(d, hn::IfThenElse(large, Sticky<11>(x), x));
  } else {
    return hn::ConvertTo(d, x);
  }
}

// Truncates and saturates to the range of T. NaN gives 0.
template <class T, class V>
HWY_INLINE auto ToInteger(V x) {
  using Limits = std::numeric_limits<T>;
  const V number = AtLeast(hn::IfThenZeroElse(IsNan(x), x), Like(x, Limits::min()));
  if constexpr (sizeof(Lane<V>) == 8 && sizeof(T) < 8) {
    return hn::DemoteTo(hn::Rebind<int32_t, hn::DFromV<V>>(),
                        AtMost(number, Like(x, Limits::max())));
  } else {
    const hn::RebindToSigned<hn::DFromV<V>> d;
    const auto large = number >= Like(x, Limits::max());
    return hn::IfThenElse(hn::RebindMask(d, large), hn::Set(d, Limits::max()),
                          hn::ConvertTo(d, hn::IfThenZeroElse(large, number)));
  }
}

// Runs F over lanes of From, as many at a time as a vector holds of Widest.
template <class From, class Widest, class F>
HWY_FLATTEN bool ConvertLoop(void* out, const void* in, const void* /*b*/, const void* /*c*/,
                             int64_t n) {
  const hn::Rebind<From, hn::ScalableTag<Widest>> d;
#pragma GCC unroll 2
  for (int64_t i = 0; i < n; i += kLanes<Widest>) {
    StoreAt(F()(hn::LoadU(d, static_cast<const From*>(in) + i)), out, i);
  }
  return true;
}

template <class From, class Widest = From, class F>
Loop Convert(F /*function*/) {
  return &ConvertLoop<From, Widest, F>;
}

template <class Format>
void AddFormat(Dtype dtype, Loops& loops) {
  using Stored = typename Format::Stored;
  using Computed = typename Format::Computed;
  loops.widen[dtype] = Convert<Stored, Computed>([](auto x) HWY_ATTR { return Format::Widen(x); });
  loops.narrow[dtype] =
      Convert<Computed>([](auto x) HWY_ATTR { return LowBits<Stored>(Format::Pack(x)); });
  loops.round[dtype] = Convert<Computed>([](auto x) HWY_ATTR { return Format::Round(x); });
}

template <class From>
void AddCastsFrom(Loops& loops) {
  ByDtype<Loop>& to = loops.convert[kDtypeOf<From>];
  to[Dtype::kBool] =
      Convert<From>([](auto x) HWY_ATTR { return MaskToBools<From>(NotEqual(x, Like(x, 0))); });
  if constexpr (!std::is_same_v<From, double>) {
    to[Dtype::kF64] = Convert<From, double>([](auto x) HWY_ATTR { return ToF64<false>(x); });
  }
  if constexpr (!std::is_same_v<From, float>) {
    // 13 bits and their sticky bit fit an f32 exactly, wherever a half would not be zero.
    to[Dtype::kF16] = to[Dtype::kBF16] = Convert<From, double>(
        [](auto x) HWY_ATTR { return ToF32(AsFloat(Sticky<40>(Bits(ToF64<true>(x))))); });
  }
  if constexpr (sizeof(From) == 8) {
    to[Dtype::kF32] = Convert<From>([](auto x) HWY_ATTR { return ToF32(ToF64<true>(x)); });
  }
  if constexpr (std::is_floating_point_v<From>) {
    to[Dtype::kI8] = Convert<From>([](auto x) HWY_ATTR { return ToInteger<int8_t>(x); });
    to[Dtype::kU8] = Convert<From>([](auto x) HWY_ATTR { return ToInteger<uint8_t>(x); });
    to[Dtype::kI16] = Convert<From>([](auto x) HWY_ATTR { return ToInteger<int16_t>(x); });
    to[Dtype::kI32] = Convert<From>([](auto x) HWY_ATTR { return ToInteger<int32_t>(x); });
    to[Dtype::kI64] =
        Convert<From, double>([](auto x) HWY_ATTR { return ToInteger<int64_t>(ToF64<false>(x)); });
  } else if constexpr (sizeof(From) == 8) {
    to[Dtype::kI8] = to[Dtype::kU8] = to[Dtype::kI16] = to[Dtype::kI32] =
        Convert<From>([](auto x) HWY_ATTR { return LowBits<int32_t>(x); });
  } else {
    to[Dtype::kF32] =
        Convert<From>([](auto x) HWY_ATTR { return hn::ConvertTo(hn::DFromV<F32>(), x); });
    to[Dtype::kI64] = Convert<From, int64_t>(
        [](auto x) HWY_ATTR { return hn::PromoteTo(hn::ScalableTag<int64_t>(), x); });
  }
}

void AddLoops(Loops& loops) {
  AddFormat<F16Format>(Dtype::kF16, loops);
  AddFormat<Bf16Format>(Dtype::kBF16, loops);
  AddFormat<IntegerFormat<int8_t>>(Dtype::kI8, loops);
  AddFormat<IntegerFormat<int16_t>>(Dtype::kI16, loops);
  AddFormat<IntegerFormat<uint8_t>>(Dtype::kU8, loops);
  AddFormat<BoolFormat>(Dtype::kBool, loops);
  loops.round[Dtype::kBool] = nullptr;  // Every body leaves a bool as 0 or 1.
  AddCastsFrom<float>(loops);
  AddCastsFrom<double>(loops);
  AddCastsFrom<int32_t>(loops);
  AddCastsFrom<int64_t>(loops);
}

}  // namespace
}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opmux::cpu {
OPMUX_DISPATCH(AddConvertLoops)
}  // namespace opmux::cpu
#endif

// SLEEF's functions on Highway's vectors. These are its deterministic variants: the ordinary ones
// pick a range reduction by looking at all lanes, so a result would depend on its neighbours.
// sleef.h declares only what the compiler flags enable, hence the declarations here.
#if defined(OPMUX_SLEEF_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SLEEF_INL_H_
#undef OPMUX_SLEEF_INL_H_
#else
#define OPMUX_SLEEF_INL_H_
#endif

#include "kernels/cpu/simd/vector-inl.h"

#undef OPMUX_SLEEF_F32
#undef OPMUX_SLEEF_F64
#if HWY_TARGET == HWY_AVX3
#define OPMUX_SLEEF_F32(name, ulp) Sleef_finz_##name##f16_##ulp##avx512f
#define OPMUX_SLEEF_F64(name, ulp) Sleef_finz_##name##d8_##ulp##avx512f
#elif HWY_TARGET == HWY_AVX2
#define OPMUX_SLEEF_F32(name, ulp) Sleef_finz_##name##f8_##ulp##avx2
#define OPMUX_SLEEF_F64(name, ulp) Sleef_finz_##name##d4_##ulp##avx2
#elif HWY_TARGET == HWY_SSE4
#define OPMUX_SLEEF_F32(name, ulp) Sleef_cinz_##name##f4_##ulp##sse4
#define OPMUX_SLEEF_F64(name, ulp) Sleef_cinz_##name##d2_##ulp##sse4
#else
#define OPMUX_SLEEF_F32(name, ulp) Sleef_cinz_##name##f1_##ulp##purec
#define OPMUX_SLEEF_F64(name, ulp) Sleef_cinz_##name##d1_##ulp##purec
#endif

#define OPMUX_SLEEF_BIND1(Name, V, symbol)                       \
  extern "C" decltype(V::raw) symbol(decltype(V::raw)) noexcept; \
  HWY_INLINE V Name(V x) { return V{symbol(x.raw)}; }
#define OPMUX_SLEEF_BIND2(Name, V, symbol)                                         \
  extern "C" decltype(V::raw) symbol(decltype(V::raw), decltype(V::raw)) noexcept; \
  HWY_INLINE V Name(V a, V b) { return V{symbol(a.raw, b.raw)}; }
#define OPMUX_SLEEF(arity, Name, name, ulp)                      \
  OPMUX_SLEEF_BIND##arity(Name, F32, OPMUX_SLEEF_F32(name, ulp)) \
      OPMUX_SLEEF_BIND##arity(Name, F64, OPMUX_SLEEF_F64(name, ulp))

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {

namespace sleef {

OPMUX_SLEEF(1, Exp, exp, u10)
OPMUX_SLEEF(1, Exp2, exp2, u10)
OPMUX_SLEEF(1, Expm1, expm1, u10)
OPMUX_SLEEF(1, Log, log, u10)
OPMUX_SLEEF(1, Log2, log2, u10)
OPMUX_SLEEF(1, Log10, log10, u10)
OPMUX_SLEEF(1, Log1p, log1p, u10)
OPMUX_SLEEF(1, Erf, erf, u10)
OPMUX_SLEEF(1, Sin, sin, u10)
OPMUX_SLEEF(1, Cos, cos, u10)
OPMUX_SLEEF(1, Tan, tan, u10)
OPMUX_SLEEF(1, Asin, asin, u10)
OPMUX_SLEEF(1, Acos, acos, u10)
OPMUX_SLEEF(1, Atan, atan, u10)
OPMUX_SLEEF(1, Sinh, sinh, u10)
OPMUX_SLEEF(1, Cosh, cosh, u10)
OPMUX_SLEEF(1, Tanh, tanh, u10)
OPMUX_SLEEF(1, Asinh, asinh, u10)
OPMUX_SLEEF(1, Acosh, acosh, u10)
OPMUX_SLEEF(1, Atanh, atanh, u10)
OPMUX_SLEEF(2, Pow, pow, u10)
OPMUX_SLEEF(2, Atan2, atan2, u10)
OPMUX_SLEEF(2, Fmod, fmod, )

}  // namespace sleef

}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

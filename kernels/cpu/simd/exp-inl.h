// The exponential family, which math functions, activations and softmax share. f32 has its own
// minimax polynomials, at two to eight times SLEEF's speed; f64 goes to SLEEF. Where a function has
// a quick path for ordinary vectors, the other path gives the same bits in the ordinary lanes.
#if defined(OPMUX_EXP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_EXP_INL_H_
#undef OPMUX_EXP_INL_H_
#else
#define OPMUX_EXP_INL_H_
#endif

#include <numbers>

#include "kernels/cpu/simd/sleef-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {

// Adding this rounds an f32 below 2^22 to an integer, and leaves that in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

// p * 2^n, where `rounded` is n + kRounder and the result is a normal number.
HWY_INLINE F32 ScaleNormal(F32 p, F32 rounded) {
  return AsFloat(Bits(p) + hn::ShiftLeft<23>(Bits(rounded)));
}

// The same for |n| up to 250. It overflows, underflows and passes NaN on as it should.
HWY_INLINE F32 Scale(F32 p, F32 rounded) {
  const auto n = Bits(rounded) - Bits(Like(p, kRounder));
  const auto half = hn::ShiftRight<1>(n);
  const auto one = Bits(Like(p, 1));
  return p * AsFloat(hn::ShiftLeft<23>(half) + one) * AsFloat(hn::ShiftLeft<23>(n - half) + one);
}

// A power as fraction * 2^n, where `rounded` is n + kRounder.
struct Power {
  F32 fraction;
  F32 rounded;
};

// x = fraction + n ln 2, or with a `sign` of -1, x = fraction - n ln 2.
HWY_INLINE Power ReduceByLn2(F32 x, float sign) {
  const F32 rounded = hn::MulAdd(x, Like(x, sign * std::numbers::log2e), Like(x, kRounder));
  const F32 n = rounded - Like(x, kRounder);
  // The first part of ln 2 is short, so its product is exact even without FMA.
  const F32 r = hn::NegMulAdd(n, Like(x, sign * 0x1.62e4p-1F), x);
  return {hn::NegMulAdd(n, Like(x, sign * 0x1.7f7d1cp-20F), r), rounded};
}

// exp(x) = (1 + fraction) * 2^n.
HWY_INLINE Power Expm1Parts(F32 x) {
  const auto [r, rounded] = ReduceByLn2(x, 1);
  const F32 p = Paired(r, 0.49999994F, 0.16666521F, 0.04166826F, 0.008368666F, 0.0013821173F);
  return {hn::MulAdd(p, r * r, r), rounded};
}

// How many terms 2^x gets, for a relative error of 3e-9, 1e-7 or 1e-4.
enum class Precision : uint8_t { kFull, kHigh, kFast };

// 2^(x * factor). The product is exact only with FMA.
template <Precision kPrecision>
HWY_INLINE Power Exp2Parts(F32 x, double factor) {
  const F32 rounded = hn::MulAdd(x, Like(x, factor), Like(x, kRounder));
  const F32 r = hn::MulSub(x, Like(x, factor), rounded - Like(x, kRounder));
  if constexpr (kPrecision == Precision::kFull) {
    return {Horner(r, 1, 0.6931472F, 0.24022648F, 0.0555036F, 0.009618506F, 0.0013390806F,
                   0.00015326463F),
            rounded};
  } else if constexpr (kPrecision == Precision::kHigh) {
    const F32 p = Paired(r, 0.693147F, 0.24022247F, 0.055507112F, 0.009671294F, 0.0013269407F);
    return {hn::MulAdd(p, r, Like(x, 1)), rounded};
  } else {
    return {Horner(r, 1, 0.6932829F, 0.24221095F, 0.055009045F), rounded};
  }
}

// 2^(x * factor), for exponents within +-125.
template <Precision kPrecision>
HWY_INLINE F32 Exp2Normal(F32 x, double factor = 1) {
  const Power power = Exp2Parts<kPrecision>(x, factor);
  return ScaleNormal(power.fraction, power.rounded);
}

// Evaluates parts(x) for any x. Below `limit` in magnitude its result is a normal number.
template <class Parts>
HWY_INLINE F32 Exponential(F32 x, double limit, Parts parts) {
  if (HWY_LIKELY(All(x, hn::Abs(x) < Like(x, limit)))) {
    const Power power = parts(x);
    return ScaleNormal(power.fraction, power.rounded);
  }
  const Power power = parts(Clamp(x, -1.5 * limit, 1.5 * limit));
  return Scale(power.fraction, power.rounded);
}

HWY_INLINE F32 Exp(F32 x) {
  return Exponential(x, 86, [](F32 v) HWY_ATTR {
    const Power power = Expm1Parts(v);
    return Power{power.fraction + Like(v, 1), power.rounded};
  });
}

HWY_INLINE F32 FastExp(F32 x) {
  const F32 y = Exponential(
      x, 86, [](F32 v) HWY_ATTR { return Exp2Parts<Precision::kFast>(v, std::numbers::log2e); });
  // Next to overflow, only the accurate function knows whether the result is finite.
  const auto ordinary = x < Like(x, 88);
  return HWY_LIKELY(All(x, ordinary)) ? y : hn::IfThenElse(ordinary, y, Exp(x));
}

HWY_INLINE F64 Exp(F64 x) {
  // SLEEF overflows a little early.
  const auto good = hn::Not(hn::Abs(x - Like(x, 709.5)) < Like(x, 0.5));
  return Patch(good, sleef::Exp(x), [](double v, double) { return std::exp(v); }, x, x);
}

// For x <= 0.
HWY_INLINE F32 Expm1Negative(F32 x) {
  const Power power = Expm1Parts(AtLeast(x, Like(x, -20)));
  const F32 scale = ScaleNormal(Like(x, 1), power.rounded);
  return hn::MulAdd(power.fraction, scale, scale - Like(x, 1));
}

HWY_INLINE F64 Expm1Negative(F64 x) { return sleef::Expm1(x); }

HWY_INLINE F64 Sigmoid(F64 x) {
  const F64 one = Like(x, 1);
  const F64 e = sleef::Exp(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < Like(x, 0), e, one) / (one + e);
}

HWY_INLINE F32 Sigmoid(F32 x) {
  const auto ordinary = [](F32 v) HWY_ATTR {
    const auto [r, rounded] = ReduceByLn2(v, -1);
    const F32 p = Horner(r, 1, -0.9999997F, 0.4999915F, -0.16667648F, 0.041897867F, -0.008289737F);
    return Like(v, 1) / (ScaleNormal(p, rounded) + Like(v, 1));
  };
  const auto inside = hn::Abs(x) < Like(x, 86);
  if (HWY_LIKELY(All(x, inside))) return ordinary(x);
  return hn::IfThenElse(inside, ordinary(x), AtMost(Exp(x), Like(x, 1)));
}

// Exactly 0 below -40, where the true value is far inside the absolute bound.
HWY_INLINE F32 FastSigmoid(F32 x) {
  const F32 inside = AtMost(x, Like(x, 40));
  const Power power = Exp2Parts<Precision::kFast>(inside, -std::numbers::log2e);
  const F32 one = Like(x, 1);
  return hn::IfThenZeroElse(x < Like(x, -40),
                            one / hn::MulAdd(power.fraction, ScaleNormal(one, power.rounded), one));
}

}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

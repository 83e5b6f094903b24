// The bodies of the activations. Each gives its limit at infinity, and passes NaN on.
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/activation_loops.cc"
#include "hwy/foreach_target.h"

#include "kernels/cpu/simd/body-inl.h"
#include "kernels/cpu/simd/exp-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {
namespace {

// x times a gate that has reached 0 by -800, so that -inf gives 0 rather than inf * 0.
template <class V>
HWY_INLINE V Gated(V x, V gate) {
  return AtLeast(x, Like(x, -800)) * gate;
}

// Likewise, a slope of 0 gives 0 at -inf. A zero has the sign of the product, as in PyTorch.
template <class V>
HWY_INLINE V Leaky(V x, V slope) {
  const V zero = Like(x, 0);
  const V factor = hn::IfThenElse(slope == zero, AtLeast(x, Like(x, -1)), x);
  return hn::IfThenElse(x > zero, x, factor * slope);
}

template <class V>
HWY_INLINE V Elu(V x, V above, V below) {
  const V zero = Like(x, 0);
  return hn::IfThenElse(x < zero, below * Expm1Negative(AtMost(x, zero)), above * x);
}

template <class V>
HWY_INLINE V HardSigmoid(V x) {
  return Clamp(x + Like(x, 3), 0, 6) * Like(x, 1.0 / 6);
}

// tanh(log(1 + e)) is n / (n + 2), with n = e * (e + 2).
template <class V>
HWY_INLINE V Mish(V x) {
  const V e = Exp(AtMost(x, Like(x, 40)));
  const V n = e * (e + Like(x, 2));
  return Gated(x, n / (n + Like(x, 2)));
}

template <class V>
HWY_INLINE V Softplus(V x, V beta) {
  const V z = x * beta;
  return hn::IfThenElseZero(z > Like(x, 0), x) + sleef::Log1p(Exp(hn::Neg(hn::Abs(z)))) / beta;
}

// max(x, 0) - |x| * Q(|x|), where Q is the normal distribution's tail and log2 Q a polynomial.
template <Precision kPrecision>
HWY_INLINE F32 Gelu(F32 x) {
  const F32 limit = Like(x, 6);
  const F32 a = hn::Min(hn::Abs(x), limit);
  const F32 log2_tail = kPrecision == Precision::kFast
                            ? Horner(a, -1, -1.1479162F, -0.46938187F, -0.042543925F, 0.0035022597F)
                            : Horner(a, -1, -1.151112F, -0.45913175F, -0.052773193F, 0.007514926F,
                                     -0.0005109548F, -2.4238581e-05F, 4.823887e-06F);
  return hn::NegMulAdd(hn::IfThenElseZero(a < limit, a), Exp2Normal<kPrecision>(log2_tail),
                       AtLeast(x, Like(x, 0)));
}

HWY_INLINE F64 Gelu(F64 x) {
  const F64 half = Like(x, 0.5);
  return Gated(x, hn::MulAdd(sleef::Erf(x * Like(x, std::numbers::sqrt2 / 2)), half, half));
}

// Twice the argument of tanh in gelu's tanh form, since (1 + tanh(u)) / 2 is sigmoid(2u).
template <class V>
HWY_INLINE V GeluLogit(V x) {
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * hn::MulAdd(x * x, Like(x, kScale * 0.044715), Like(x, kScale));
}

void AddLoops(Loops& loops) {
  BodyTable add(loops);
  add("relu", kNumber, [](auto x) HWY_ATTR { return AtLeast(x, Like(x, 0)); });
  add("relu6", kNumber, [](auto x) HWY_ATTR { return Clamp(x, 0, 6); });
  add("sigmoid", kFloat, [](auto x) HWY_ATTR { return Sigmoid(x); });
  add("silu", kFloat, [](auto x) HWY_ATTR { return Gated(x, Sigmoid(x)); });
  add("mish", kFloat, [](auto x) HWY_ATTR { return Mish(x); });
  add("selu", kFloat, [](auto x) HWY_ATTR {
    return Elu(x, Like(x, 1.0507009873554805), Like(x, 1.7580993408473769));
  });
  add("softsign", kFloat, [](auto x) HWY_ATTR {
    const auto finite = Clamp(x, -0x1p60, 0x1p60);
    return finite / (Like(x, 1) + hn::Abs(finite));
  });
  add("hardsigmoid", kFloat, [](auto x) HWY_ATTR { return HardSigmoid(x); });
  add("hardswish", kFloat, [](auto x) HWY_ATTR { return Gated(x, HardSigmoid(x)); });
  add("gelu", kF32Only, [](auto x) HWY_ATTR { return Gelu<Precision::kHigh>(x); });
  add("gelu", Types<double>(), [](auto x) HWY_ATTR { return Gelu(x); });
  add("gelu:tanh", kFloat, [](auto x) HWY_ATTR { return Gated(x, Sigmoid(GeluLogit(x))); });
  const auto leaky = [](auto x, auto slope) HWY_ATTR { return Leaky(x, slope); };
  add("leaky_relu", kFloat, leaky);
  add("prelu", kFloat, leaky);
  add("elu", kFloat, [](auto x, auto alpha) HWY_ATTR { return Elu(x, Like(x, 1), alpha); });
  add("softplus", kFloat, [](auto x, auto beta) HWY_ATTR { return Softplus(x, beta); });

  add("sigmoid:fast", kF32Only, [](auto x) HWY_ATTR { return FastSigmoid(x); });
  add("silu:fast", kF32Only, [](auto x) HWY_ATTR { return Gated(x, FastSigmoid(x)); });
  add("gelu:fast", kF32Only, [](auto x) HWY_ATTR { return Gelu<Precision::kFast>(x); });
  add("gelu:tanh:fast", kF32Only,
      [](auto x) HWY_ATTR { return Gated(x, FastSigmoid(GeluLogit(x))); });
}

}  // namespace
}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opmux::cpu {
OPMUX_DISPATCH(AddActivationLoops)
}  // namespace opmux::cpu
#endif

// The bodies of the unary math functions. docs/accuracy.md has the worst error of each.
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/math_loops.cc"
#include "hwy/foreach_target.h"

#include "kernels/cpu/simd/body-inl.h"
#include "kernels/cpu/simd/exp-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {
namespace {

// log(x) for a positive normal x, less `bias` powers of two. `tail` gives (log1p(r) - r) / r^2.
template <class Tail>
HWY_INLINE F32 LogNormal(F32 x, F32 bias, Tail tail) {
  const auto exponent = hn::ShiftRight<23>(Bits(x) - Bits(Like(x, 2.0 / 3)));
  const F32 r = AsFloat(Bits(x) - hn::ShiftLeft<23>(exponent)) - Like(x, 1);  // Within +-1/3.
  const F32 n = hn::ConvertTo(hn::DFromV<F32>(), exponent) - bias;
  if constexpr (HWY_NATIVE_FMA) {
    return hn::MulAdd(n, Like(x, std::numbers::ln2), hn::MulAdd(tail(r), r * r, r));
  } else {
    const F32 small = tail(r) * (r * r) + n * Like(x, 0x1.7f7d1cp-20F);
    return (n * Like(x, 0x1.62e4p-1F) + r) + small;
  }
}

template <class Tail>
HWY_INLINE F32 LogWith(F32 x, Tail tail) {
  const F32 zero = Like(x, 0);
  const F32 infinity = Like(x, INFINITY);
  const auto normal = x >= Like(x, std::numeric_limits<float>::min());
  if (HWY_LIKELY(All(x, hn::And(normal, x < infinity)))) return LogNormal(x, zero, tail);
  F32 y = LogNormal(hn::IfThenElse(normal, x, x * Like(x, 0x1p23F)),
                    hn::IfThenZeroElse(normal, Like(x, 23)), tail);
  y = hn::IfThenElse(x < infinity, y, x);
  y = hn::IfThenElse(x < zero, Like(x, NAN), y);
  return hn::IfThenElse(x == zero, hn::Neg(infinity), y);
}

HWY_INLINE F32 Log(F32 x) {
  return LogWith(x, [](F32 r) HWY_ATTR {
    const F32 p = Paired(r, 0.33333215F, -0.24999805F, 0.2001043F, -0.16680248F, 0.14005668F,
                         -0.121868856F, 0.13984945F, -0.12882249F);
    return hn::MulAdd(p, r, Like(r, -0.5));
  });
}

HWY_INLINE F32 FastLog(F32 x) {
  return LogWith(x,
                 [](F32 r) HWY_ATTR { return Horner(r, -0.49961507F, 0.3531206F, -0.2714514F); });
}

HWY_INLINE F32 Exp2(F32 x) {
  return Exponential(x, 124, [](F32 v) HWY_ATTR { return Exp2Parts<Precision::kFull>(v, 1); });
}

// sin(x), or cos(x), as +-sin(r) with |r| <= pi/2. The reduction needs FMA, and holds up to 2^17.
template <bool kCosine, bool kFast>
HWY_INLINE F32 Sine(F32 x) {
  const auto exact = [](F32 v) HWY_ATTR { return kCosine ? sleef::Cos(v) : sleef::Sin(v); };
  if constexpr (!HWY_NATIVE_FMA) return exact(x);
  const F32 a = hn::Abs(x);
  const F32 turn = Like(x, std::numbers::inv_pi);
  const F32 rounded = kCosine ? hn::MulAdd(a, turn, Like(x, 0.5)) + Like(x, kRounder)
                              : hn::MulAdd(a, turn, Like(x, kRounder));
  F32 n = rounded - Like(x, kRounder);
  if (kCosine) n = n - Like(x, 0.5);
  F32 r = hn::NegMulAdd(n, Like(x, 0x1.921fb6p+1F), a);
  r = hn::NegMulAdd(n, Like(x, -0x1.777a5cp-24F), r);
  if (!kFast) r = hn::NegMulAdd(n, Like(x, -0x1.ee59dap-49F), r);
  const F32 r2 = r * r;
  const F32 p = kFast ? Horner(r2, -0.16611512F, 0.0076479493F)
                      : Horner(r2, -0.1666666F, 0.0083330665F, -0.00019809435F, 2.6051127e-06F);
  F32 sign = AsFloat(hn::ShiftLeft<31>(Bits(rounded)));
  if (!kCosine) sign = hn::Xor(sign, hn::Xor(x, a));
  // Rounding could take it just past 1.
  const F32 y = hn::Xor(Clamp(hn::MulAdd(p, r2 * r, r), -1, 1), sign);
  const auto near = a < Like(x, 0x1p17F);
  return HWY_LIKELY(All(x, near)) ? y : hn::IfThenElse(near, y, exact(x));
}

#if HWY_TARGET == HWY_AVX3
// A polynomial for each of 16 equal pieces of the axis, since one instruction looks up 16 lanes.
// The first row is where each piece is expanded, at a point whose tanh is all but exactly an f32.
// The others are least-squares coefficients, from the constant up.
alignas(64) constexpr std::array<std::array<float, 16>, 9> kTanhPieces = {
    {{0, 0.5882513F, 1.1764666F, 1.7647018F, 2.3529432F, 2.9411545F, 3.5294108F, 4.1176972F,
      4.7057123F, 5.294068F, 5.882083F, 6.473298F, 7.0549936F, 7.624932F, 8.316511F, 8.666862F},
     {0, 0.52863675F, 0.8263342F, 0.9430258F, 0.98207825F, 0.9944388F, 0.9982819F, 0.99946994F,
      0.99983644F, 0.9999496F, 0.99998444F, 0.99999523F, 0.9999985F, 0.9999995F, 0.9999999F,
      0.99999994F},
     {1, 0.7205432F, 0.3171718F, 0.11070229F, 0.035522304F, 0.0110914195F, 0.0034332562F,
      0.0010598475F, 0.0003270839F, 0.00010084844F, 3.1112937e-05F, 9.537303e-06F, 2.9797773e-06F,
      9.53551e-07F, 2.3855907e-07F, 1.1923996e-07F},
     {-1.1431277e-07F, -0.38090572F, -0.2620902F, -0.10439503F, -0.034885686F, -0.011029734F,
      -0.0034273695F, -0.0010592978F, -0.00032704728F, -0.00010083977F, -3.1091527e-05F,
      -9.561203e-06F, -2.9541961e-06F, -9.2273064e-07F, -2.7678828e-07F, -7.113602e-08F},
     {-0.33332607F, -0.03882358F, 0.11085134F, 0.061546348F, 0.022419581F, 0.0072712367F,
      0.002277047F, 0.00070543925F, 0.00021794974F, 6.7222e-05F, 2.0740234e-05F, 6.3505895e-06F,
      1.9752736e-06F, 5.7781614e-07F, 1.7179725e-07F, -1.3695602e-07F},
     {-0.00015305752F, 0.147498F, -0.0042161155F, -0.023248259F, -0.010389767F, -0.0035542587F,
      -0.001130358F, -0.00035167497F, -0.00010850728F, -3.368535e-05F, -1.08528875e-05F,
      -2.62261e-06F, -1.5846068e-06F, -1.0979612e-06F, 1.1953292e-06F, -1.2969721e-06F},
     {0.13478945F, -0.048886906F, -0.026446333F, 0.0038669652F, 0.0035220706F, 0.0013576727F,
      0.0004460777F, 0.00014023617F, 4.3484673e-05F, 1.3438436e-05F, 4.167349e-06F, 1.4791517e-06F,
      7.0771205e-07F, 1.8162883e-06F, 1.0945574e-06F, 1.0536261e-05F},
     {-0.00667383F, -0.03189126F, 0.017019665F, 0.001922704F, -0.0007548274F, -0.00041122176F,
      -0.0001476401F, -4.8647737e-05F, -1.7192056e-05F, -3.975294e-06F, 1.7974975e-06F,
      -4.1107965e-06F, 3.7911861e-06F, 5.7433267e-06F, -1.3264263e-05F, -2.4587327e-05F},
     {-0.0411858F, 0.02874115F, -0.0032388903F, -0.0018915427F, -1.8933468e-05F, 9.03435e-05F,
      3.8753544e-05F, 1.2813479e-05F, 4.2693787e-06F, 1.27108e-06F, 2.4682805e-07F, -1.4795929e-06F,
      -2.3586413e-06F, -1.3833703e-05F, -2.4031378e-05F, 1.9182962e-05F}}};

HWY_INLINE F32 Tanh(F32 x) {
  const F32 a = AtMost(hn::Abs(x), Like(x, 9.11));
  const hn::Indices512<float> piece = {Bits(hn::MulAdd(a, Like(x, 1.7), Like(x, kRounder))).raw};
  const auto row = [&](int i) HWY_ATTR {
    return hn::TableLookupLanes(hn::Load(hn::DFromV<F32>(), kTanhPieces[i].data()), piece);
  };
  const F32 r = a - row(0);
  F32 p = row(8);
#pragma GCC unroll 7
  for (int i = 7; i > 0; --i) p = hn::MulAdd(p, r, row(i));
  return hn::CopySignToAbs(p, x);
}
#else
// A polynomial below 1, where 1 - 2 / (exp(2a) + 1) would cancel.
HWY_INLINE F32 Tanh(F32 x) {
  const F32 one = Like(x, 1);
  const F32 a = hn::Abs(x);
  const F32 a2 = a * a;
  const F32 p = Horner(a2, -0.33333296F, 0.13332346F, -0.05387985F, 0.0214867F, -0.007946064F,
                       0.002301272F, -0.00035841067F);
  const F32 e = Exp2Normal<Precision::kHigh>(hn::Min(a, Like(a, 10)), 2 * std::numbers::log2e);
  return hn::CopySignToAbs(
      hn::IfThenElse(a >= one, one - Like(x, 2) / (e + one), hn::MulAdd(p, a2 * a, a)), x);
}
#endif

// A rational function that passes 1 near 4.6.
HWY_INLINE F32 FastTanh(F32 x) {
  const F32 z = AtMost(x * x, Like(x, 25));
  return Clamp(x * Horner(z, 1, 0.10498521F, 0.00075588F) / Horner(z, 1, 0.43822694F, 0.01363005F),
               -1, 1);
}

HWY_INLINE F32 Erf(F32 x) {
  const F32 a = hn::Abs(x);
  const F32 p = Horner(a * a, 0.12837917F, -0.37612626F, 0.11283579F, -0.026853347F, 0.005187162F,
                       -0.0007997853F, 7.806903e-05F);
  const F32 log2_erfc =
      Horner(hn::Min(a, Like(x, 4)) - Like(x, 1), -2.6684167F, -3.8072214F, -1.2164017F,
             -0.05969886F, 0.013946488F, -0.0023773964F, 0.00019578543F);
  const F32 large = Like(x, 1) - Exp2Normal<Precision::kHigh>(log2_erfc);
  return hn::CopySignToAbs(hn::IfThenElse(a >= Like(x, 1), large, hn::MulAdd(p, a, a)), x);
}

// What a * b loses in rounding to `product`.
HWY_INLINE F64 ProductError(F64 a, F64 b, F64 product) {
  if constexpr (HWY_NATIVE_FMA) return hn::MulSub(a, b, product);
  const auto high = [](F64 v) HWY_ATTR {  // Dekker's split.
    const F64 scaled = v * Like(v, 0x1p27 + 1);
    return scaled - (scaled - v);
  };
  const F64 a_high = high(a);
  const F64 b_high = high(b);
  const F64 a_low = a - a_high;
  const F64 b_low = b - b_high;
  return a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
}

// 1 / sqrt(x) rounds twice and can be 1.5 ULP off, so one Newton step follows.
HWY_INLINE F64 Rsqrt(F64 x) {
  const F64 one = Like(x, 1);
  const F64 y = one / hn::Sqrt(x);
  const F64 root = x * y;
  const F64 unit = root * y;
  const F64 error = (one - unit) - ProductError(root, y, unit) - ProductError(x, y, root) * y;
  const F64 refined = hn::MulAdd(y * Like(x, 0.5), error, y);
  return Patch(
      hn::And(x > Like(x, 1e-290), x < Like(x, 1e290)), refined,
      [](long double v, long double) { return 1 / std::sqrt(v); }, x, x);
}

// SLEEF's result `y`, but libm's, in the next wider type, where |x| lies between the two bounds for
// its type: there SLEEF overflows early.
template <class V, class Libm>
HWY_INLINE V Mend(V x, std::array<double, 2> f32_bounds, std::array<double, 2> f64_bounds, V y,
                  Libm libm) {
  using Wider = std::conditional_t<std::is_same_v<V, F32>, double, long double>;
  const auto [low, high] = std::is_same_v<V, F32> ? f32_bounds : f64_bounds;
  const auto bad = hn::And(hn::Abs(x) > Like(x, low), hn::Abs(x) < Like(x, high));
  return Patch(hn::Not(bad), y, [libm](Wider v, Wider) { return libm(v); }, x, x);
}

template <class V, class Libm>
HWY_INLINE V MendExponential(V x, V y, Libm libm) {
  return Mend(x, {88, 90}, {709, 711}, y, libm);
}

template <class V, class Libm>
HWY_INLINE V MendLogarithm(V x, V y, Libm libm) {
  return Mend(x, {1e18, INFINITY}, {1e150, INFINITY}, y, libm);
}

void AddLoops(Loops& loops) {
  constexpr Types<double> kF64Only;
  BodyTable add(loops);

  add("exp", kFloat, [](auto x) HWY_ATTR { return Exp(x); });
  add("exp2", kF32Only, [](auto x) HWY_ATTR { return Exp2(x); });
  add("log", kF32Only, [](auto x) HWY_ATTR { return Log(x); });
  add("sin", kF32Only, [](auto x) HWY_ATTR { return Sine<false, false>(x); });
  add("cos", kF32Only, [](auto x) HWY_ATTR { return Sine<true, false>(x); });
  add("tanh", kF32Only, [](auto x) HWY_ATTR { return Tanh(x); });
  add("erf", kF32Only, [](auto x) HWY_ATTR { return Erf(x); });
  add("sqrt", kFloat, [](auto x) HWY_ATTR { return hn::Sqrt(x); });
  add("rsqrt", kF32Only, [](auto x) HWY_ATTR { return Like(x, 1) / hn::Sqrt(x); });
  add("rsqrt", kF64Only, [](auto x) HWY_ATTR { return Rsqrt(x); });

  add("exp2", kF64Only, [](auto x) HWY_ATTR { return sleef::Exp2(x); });
  add("log", kF64Only, [](auto x) HWY_ATTR { return sleef::Log(x); });
  add("sin", kF64Only, [](auto x) HWY_ATTR { return sleef::Sin(x); });
  add("cos", kF64Only, [](auto x) HWY_ATTR { return sleef::Cos(x); });
  add("tanh", kF64Only, [](auto x) HWY_ATTR { return sleef::Tanh(x); });
  add("erf", kF64Only, [](auto x) HWY_ATTR { return sleef::Erf(x); });
  add("log2", kFloat, [](auto x) HWY_ATTR { return sleef::Log2(x); });
  add("log10", kFloat, [](auto x) HWY_ATTR { return sleef::Log10(x); });
  add("tan", kFloat, [](auto x) HWY_ATTR { return sleef::Tan(x); });
  add("asin", kFloat, [](auto x) HWY_ATTR { return sleef::Asin(x); });
  add("acos", kFloat, [](auto x) HWY_ATTR { return sleef::Acos(x); });
  add("atan", kFloat, [](auto x) HWY_ATTR { return sleef::Atan(x); });
  add("atanh", kFloat, [](auto x) HWY_ATTR { return sleef::Atanh(x); });

  add("expm1", kFloat, [](auto x) HWY_ATTR {
    return MendExponential(x, sleef::Expm1(x), [](auto v) { return std::expm1(v); });
  });
  add("sinh", kFloat, [](auto x) HWY_ATTR {
    return MendExponential(x, sleef::Sinh(x), [](auto v) { return std::sinh(v); });
  });
  add("cosh", kFloat, [](auto x) HWY_ATTR {
    return MendExponential(x, sleef::Cosh(x), [](auto v) { return std::cosh(v); });
  });
  add("log1p", kFloat, [](auto x) HWY_ATTR {
    return MendLogarithm(x, sleef::Log1p(x), [](auto v) { return std::log1p(v); });
  });
  add("asinh", kFloat, [](auto x) HWY_ATTR {
    return MendLogarithm(x, sleef::Asinh(x), [](auto v) { return std::asinh(v); });
  });
  add("acosh", kFloat, [](auto x) HWY_ATTR {
    return MendLogarithm(x, sleef::Acosh(x), [](auto v) { return std::acosh(v); });
  });

  add("exp:fast", kF32Only, [](auto x) HWY_ATTR { return FastExp(x); });
  add("log:fast", kF32Only, [](auto x) HWY_ATTR { return FastLog(x); });
  add("tanh:fast", kF32Only, [](auto x) HWY_ATTR { return FastTanh(x); });
  if constexpr (HWY_NATIVE_FMA) {
    add("sin:fast", kF32Only, [](auto x) HWY_ATTR { return Sine<false, true>(x); });
    add("cos:fast", kF32Only, [](auto x) HWY_ATTR { return Sine<true, true>(x); });
  }
}

}  // namespace
}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opmux::cpu {
OPMUX_DISPATCH(AddMathLoops)
}  // namespace opmux::cpu
#endif

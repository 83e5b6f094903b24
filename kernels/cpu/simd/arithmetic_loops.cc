// The bodies of arithmetic, comparisons, logic and selection.
#include "kernels/core/layout.h"
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/arithmetic_loops.cc"
#include "hwy/foreach_target.h"

#include "kernels/cpu/simd/body-inl.h"
#include "kernels/cpu/simd/sleef-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opmux::cpu::HWY_NAMESPACE {
namespace {

// Highway's scalar Round adds 0.5, which takes 0.49999997 to 1.
template <class V>
HWY_INLINE V Round(V x) {
  if constexpr (HWY_TARGET != HWY_SCALAR) return hn::Round(x);
  return Like(x, std::nearbyint(hn::GetLane(x)));
}

// Its scalar Floor and Ceil lose the sign of a zero.
template <class V>
HWY_INLINE V SignedLike(V rounded, V x) {
  return HWY_TARGET == HWY_SCALAR ? hn::CopySign(rounded, x) : rounded;
}

template <class V>
HWY_INLINE V Sign(V x) {
  const V zero = Like(x, 0);
  return hn::IfThenElse(x > zero, Like(x, 1), hn::IfThenElse(x < zero, Like(x, -1), x));
}

// A remainder of truncating division, and a divisor, that floor division would adjust.
template <class V>
HWY_INLINE auto SignsDiffer(V remainder, V b) {
  const V zero = Like(b, 0);
  return hn::AndNot(remainder == zero, hn::Xor(remainder < zero, b < zero));
}

template <class V>
HWY_INLINE V WithSignOfDivisor(V remainder, V b) {
  return hn::IfThenElse(SignsDiffer(remainder, b), remainder + b, remainder);
}

// SLEEF gives NaN for huge quotients.
template <class V>
HWY_INLINE V Fmod(V a, V b) {
  return Patch(
      hn::Abs(a / b) < Like(a, 1e30), sleef::Fmod(a, b),
      [](auto x, auto y) { return std::fmod(x, y); }, a, b);
}

// As Python does it: floor(a / b) is one too high when the quotient rounds up to an integer.
template <class V>
HWY_INLINE V FloorDivide(V a, V b) {
  const V one = Like(a, 1);
  const V remainder = Fmod(a, b);
  const V near = (a - remainder) / b - hn::IfThenElseZero(SignsDiffer(remainder, b), one);
  const V below = hn::Floor(near);
  const V whole = below + hn::IfThenElseZero(near - below > Like(a, 0.5), one);
  return hn::IfThenElse(b == Like(a, 0), a / b, hn::CopySign(whole, a / b));
}

// Squares are common, and much cheaper than the general case.
template <class V>
HWY_INLINE V Pow(V a, V b) {
  const auto square = b == Like(a, 2);
  if (All(a, square)) return a * a;
  const V y = sleef::Pow(a, b);
  // SLEEF overflows a little early.
  const V mended = Patch(
      NotEqual(hn::Abs(y), Like(a, INFINITY)), y, [](double x, double p) { return std::pow(x, p); },
      a, b);
  return hn::IfThenElse(square, a * a, mended);
}

template <class V>
HWY_INLINE Checked<V> IntegerPow(V base, V exponent) {
  const V zero = Like(base, 0);
  const V one = Like(base, 1);
  V result = one;
  for (V rest = hn::Max(exponent, zero); !All(base, rest == zero); rest = hn::ShiftRight<1>(rest)) {
    result = hn::IfThenElse(hn::And(rest, one) == one, result * base, result);
    base = base * base;
  }
  return {result, exponent < zero};
}

// a / b toward zero, for b other than 0 and -1.
template <class V>
HWY_INLINE V Quotient(V a, V b) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<Lane<V>, int32_t>) {  // f64 division is exact enough for these.
    const hn::ScalableTag<double> wide;
    const hn::Rebind<int32_t, decltype(wide)> half;
    const auto divide = [&](auto x, auto y) HWY_ATTR {
      return hn::DemoteTo(half, hn::PromoteTo(wide, x) / hn::PromoteTo(wide, y));
    };
    return hn::Combine(hn::DFromV<V>(), divide(hn::UpperHalf(half, a), hn::UpperHalf(half, b)),
                       divide(hn::LowerHalf(half, a), hn::LowerHalf(half, b)));
  }
#endif
  return EachLane([](auto x, auto y) { return x / y; }, a, b);
}

// Gives pick(quotient, remainder) of truncating division, in which INT_MIN / -1 wraps.
template <class V, class Pick>
HWY_INLINE Checked<V> Divide(V a, V b, Pick pick) {
  const V zero = Like(a, 0);
  const auto negate = b == Like(a, -1);
  const V safe = hn::IfThenElse(hn::Or(negate, b == zero), Like(a, 1), b);
  const V quotient = hn::IfThenElse(negate, zero - a, Quotient(a, safe));
  return {pick(quotient, a - quotient * b), b == zero};
}

// As PyTorch does it, so that a weight of 1 gives exactly `end`.
template <class V>
HWY_INLINE V Lerp(V start, V end, V weight) {
  const auto near_start = hn::Abs(weight) < Like(weight, 0.5);
  return hn::MulAdd(hn::IfThenElse(near_start, weight, weight - Like(weight, 1)), end - start,
                    hn::IfThenElse(near_start, start, end));
}

// Not a body, because the condition has a type of its own. T is the integer of the values' width.
template <class T>
bool WhereLoop(void* out, const void* condition, const void* a, const void* b, int64_t n) {
  const hn::ScalableTag<T> d;
  const hn::Rebind<int32_t, decltype(d)> flags;
  for (int64_t i = 0; i < n; i += kLanes<T>) {
    const auto narrow = hn::LoadU(flags, static_cast<const int32_t*>(condition) + i);
    Vec<T> flag;
    if constexpr (sizeof(T) == 4) {
      flag = narrow;
    } else {
      flag = hn::PromoteTo(d, narrow);
    }
    StoreAt(hn::IfThenElse(flag == hn::Zero(d), hn::LoadU(d, static_cast<const T*>(b) + i),
                           hn::LoadU(d, static_cast<const T*>(a) + i)),
            out, i);
  }
  return true;
}

void AddUnary(BodyTable& add) {
  add("abs", kNumber, [](auto x) HWY_ATTR { return hn::Abs(x); });
  add("neg", kNumber, [](auto x) HWY_ATTR { return hn::Neg(x); });
  add("sign", kNumber, [](auto x) HWY_ATTR { return Sign(x); });
  add("square", kNumber, [](auto x) HWY_ATTR { return x * x; });
  add("reciprocal", kFloat, [](auto x) HWY_ATTR { return Like(x, 1) / x; });
  add("floor", kFloat, [](auto x) HWY_ATTR { return SignedLike(hn::Floor(x), x); });
  add("ceil", kFloat, [](auto x) HWY_ATTR { return SignedLike(hn::Ceil(x), x); });
  add("round", kFloat, [](auto x) HWY_ATTR { return Round(x); });
  add("trunc", kFloat, [](auto x) HWY_ATTR { return hn::Trunc(x); });
  for (const char* name : {"floor", "ceil", "round", "trunc"}) {
    add(name, kInteger, [](auto x) HWY_ATTR { return x; });
  }
  add("isnan", kFloat, [](auto x) HWY_ATTR { return IsNan(x); });
  add("isinf", kFloat, [](auto x) HWY_ATTR { return hn::Abs(x) == Like(x, INFINITY); });
  add("isfinite", kFloat, [](auto x) HWY_ATTR { return hn::Abs(x) < Like(x, INFINITY); });
}

void AddArithmetic(BodyTable& add) {
  add("add", kNumber, [](auto a, auto b) HWY_ATTR { return a + b; });
  add("sub", kNumber, [](auto a, auto b) HWY_ATTR { return a - b; });
  add("mul", kNumber, [](auto a, auto b) HWY_ATTR { return a * b; });
  add("div", kFloat, [](auto a, auto b) HWY_ATTR { return a / b; });
  add("maximum", kNumber, [](auto a, auto b) HWY_ATTR { return Maximum(a, b); });
  add("minimum", kNumber, [](auto a, auto b) HWY_ATTR { return Minimum(a, b); });
  add("atan2", kFloat, [](auto a, auto b) HWY_ATTR { return sleef::Atan2(a, b); });
  add("pow", kFloat, [](auto a, auto b) HWY_ATTR { return Pow(a, b); });
  add("pow", kInteger, [](auto a, auto b) HWY_ATTR { return IntegerPow(a, b); }).failure =
      kNegativePower;
  add("clamp", kNumber,
      [](auto x, auto low, auto high) HWY_ATTR { return Minimum(Maximum(x, low), high); });
  add("lerp", kFloat, [](auto a, auto b, auto weight) HWY_ATTR { return Lerp(a, b, weight); });
}

void AddDivisions(BodyTable& add) {
  add("trunc_divide", kFloat, [](auto a, auto b) HWY_ATTR { return hn::Trunc(a / b); });
  add("floor_divide", kFloat, [](auto a, auto b) HWY_ATTR { return FloorDivide(a, b); });
  add("fmod", kFloat, [](auto a, auto b) HWY_ATTR { return Fmod(a, b); });
  add("remainder", kFloat,
      [](auto a, auto b) HWY_ATTR { return WithSignOfDivisor(Fmod(a, b), b); });

  const auto integer = [&add](const char* name, auto body) {
    add(name, kInteger, body).failure = kDividedByZero;
  };
  integer("trunc_divide", [](auto a, auto b) HWY_ATTR {
    return Divide(a, b, [](auto quotient, auto) HWY_ATTR { return quotient; });
  });
  integer("floor_divide", [](auto a, auto b) HWY_ATTR {
    return Divide(a, b, [b](auto quotient, auto remainder) HWY_ATTR {
      return quotient - hn::IfThenElseZero(SignsDiffer(remainder, b), Like(b, 1));
    });
  });
  integer("fmod", [](auto a, auto b) HWY_ATTR {
    return Divide(a, b, [](auto, auto remainder) HWY_ATTR { return remainder; });
  });
  integer("remainder", [](auto a, auto b) HWY_ATTR {
    return Divide(a, b, [b](auto, auto rest) HWY_ATTR { return WithSignOfDivisor(rest, b); });
  });
}

void AddLogic(BodyTable& add) {
  add("eq", kNumber, [](auto a, auto b) HWY_ATTR { return a == b; });
  add("ne", kNumber, [](auto a, auto b) HWY_ATTR { return NotEqual(a, b); });
  add("lt", kNumber, [](auto a, auto b) HWY_ATTR { return a < b; });
  add("le", kNumber, [](auto a, auto b) HWY_ATTR { return LessEqual(a, b); });
  add("gt", kNumber, [](auto a, auto b) HWY_ATTR { return b < a; });
  add("ge", kNumber, [](auto a, auto b) HWY_ATTR { return LessEqual(b, a); });

  const auto both = [](auto a, auto b) HWY_ATTR { return hn::And(a, b); };
  const auto either = [](auto a, auto b) HWY_ATTR { return hn::Or(a, b); };
  const auto differ = [](auto a, auto b) HWY_ATTR { return hn::Xor(a, b); };
  add("logical_and", kBoolOnly, both);
  add("logical_or", kBoolOnly, either);
  add("logical_xor", kBoolOnly, differ);
  add("logical_not", kBoolOnly, [](auto x) HWY_ATTR { return hn::Xor(x, Like(x, 1)); });
  add("bitwise_and", kInteger, both);
  add("bitwise_or", kInteger, either);
  add("bitwise_xor", kInteger, differ);
  add("bitwise_not", kInteger, [](auto x) HWY_ATTR { return hn::Not(x); });
}

// Two ops in one loop, which saves a store and a load. Each still rounds by itself.
template <class First>
void AddPairs(BodyTable& add, const std::string& first, First /*body*/) {
  add(first + ">add", kFloat, [](auto a, auto b, auto c) HWY_ATTR { return First()(a, b) + c; });
  add(first + ">sub", kFloat, [](auto a, auto b, auto c) HWY_ATTR { return First()(a, b) - c; });
  add(first + "<sub", kFloat, [](auto a, auto b, auto c) HWY_ATTR { return c - First()(a, b); });
  add(first + ">mul", kFloat, [](auto a, auto b, auto c) HWY_ATTR { return First()(a, b) * c; });
  add(first + ">div", kFloat, [](auto a, auto b, auto c) HWY_ATTR { return First()(a, b) / c; });
  for (const char* commutative : {"add", "mul"})
    add.Alias(first + "<" + commutative, first + ">" + commutative);
}

void AddLoops(Loops& loops) {
  BodyTable add(loops);
  AddUnary(add);
  AddArithmetic(add);
  AddDivisions(add);
  AddLogic(add);
  AddPairs(add, "add", [](auto a, auto b) HWY_ATTR { return a + b; });
  AddPairs(add, "sub", [](auto a, auto b) HWY_ATTR { return a - b; });
  AddPairs(add, "mul", [](auto a, auto b) HWY_ATTR { return a * b; });

  ByDtype<Loop>& where = loops.bodies["where"].loops;
  where[Dtype::kF32] = where[Dtype::kI32] = &WhereLoop<int32_t>;
  where[Dtype::kF64] = where[Dtype::kI64] = &WhereLoop<int64_t>;

  // For kernels only. The second is argmax's: an integer index where x is the value sought.
  add("copy", kNumber, [](auto x) HWY_ATTR { return x; });
  add("index_if_found", kNumber, [](auto x, auto sought, auto index) HWY_ATTR {
    const auto none = Like(Bits(x), std::numeric_limits<Lane<decltype(Bits(x))>>::max());
    return hn::IfThenElse(hn::Or(x == sought, IsNan(x)), index,
                          hn::BitCast(hn::DFromV<decltype(x)>(), none));
  });
}

}  // namespace
}  // namespace opmux::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opmux::cpu {
OPMUX_DISPATCH(AddArithmeticLoops)
}  // namespace opmux::cpu
#endif

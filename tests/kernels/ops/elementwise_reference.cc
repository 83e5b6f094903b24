#include "tests/kernels/ops/elementwise_reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/core/element.h"

namespace opmux::test {
namespace {

using enum Bound;
using Int = __int128_t;

// A formula in `a`, `b` and `c`, once for each precision.
#define F(...)                                                                         \
  []<class T>([[maybe_unused]] T a, [[maybe_unused]] T b, [[maybe_unused]] T c) -> T { \
    return __VA_ARGS__;                                                                \
  }
#define I(...) []([[maybe_unused]] Int a, [[maybe_unused]] Int b) -> Int { return __VA_ARGS__; }

template <class T>
T Max(T a, T b) {
  return std::isnan(b) ? b : std::max(a, b);
}

template <class T>
T Min(T a, T b) {
  return std::isnan(b) ? b : std::min(a, b);
}

// x * gate, whose limit is 0 where the gate closes.
template <class T>
T Gate(T x, T gate) {
  return gate == 0 && !std::isnan(x) ? 0 : x * gate;
}

template <class T>
T Sigmoid(T x) {
  return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x));
}

template <class T>
T Softplus(T x) {
  return Max<T>(x, 0) + std::log1p(std::exp(-std::abs(x)));
}

template <class T>
T GeluTanh(T x) {
  return Gate(x, Sigmoid(std::sqrt(8 / std::numbers::pi_v<T>) * (x + T{0.044715L} * x * x * x)));
}

template <class T>
T Remainder(T a, T b) {
  const T rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
T FloorDivide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = std::fmod(a, b);
  return std::rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
}

Int FloorQuotient(Int a, Int b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

// Modulo 2^64.
Int Power(Int base, Int exponent) {
  if (exponent == 0) return 1;
  const auto half = static_cast<uint64_t>(Power(base, exponent / 2));
  return static_cast<int64_t>(half * half * (exponent % 2 == 1 ? static_cast<uint64_t>(base) : 1));
}

// Section 7.4 of the specification.
Real OpenClUlps(const std::string& op) {
  if (op == "erf" || op == "pow") return 16;
  if (op == "atan2") return 6;
  if (op.find("tan") != std::string::npos) return 5;
  if (op.find("sin") != std::string::npos || op.find("cos") != std::string::npos) return 4;
  return op != "log1p" && (op.starts_with("exp") || op.starts_with("log")) ? 3 : 2;
}

std::vector<Reference> MakeTable() {
  std::vector<Reference> table;
  const auto add = [&](const char* op, Bound bound, auto formula) -> Reference& {
    return table.emplace_back(Reference{op, bound, formula, formula});
  };
  add("abs", kRounded, F(std::abs(a)));
  add("neg", kRounded, F(-a));
  add("sign", kRounded, F(a > 0 ? 1 : a < 0 ? -1 : a));
  add("square", kRounded, F(a * a)).integer = I(static_cast<int64_t>(a * a));
  add("floor", kRounded, F(std::floor(a)));
  add("ceil", kRounded, F(std::ceil(a)));
  add("round", kRounded, F(std::rint(a)));
  add("trunc", kRounded, F(std::trunc(a)));
  add("sqrt", kRounded, F(std::sqrt(a)));
  add("reciprocal", kRounded, F(1 / a));
  add("isnan", kRounded, F(std::isnan(a)));
  add("isinf", kRounded, F(std::isinf(a)));
  add("isfinite", kRounded, F(std::isfinite(a)));
  add("exp", kMath, F(std::exp(a)));
  add("exp2", kMath, F(std::exp2(a)));
  add("expm1", kMath, F(std::expm1(a)));
  add("log", kMath, F(std::log(a)));
  add("log2", kMath, F(std::log2(a)));
  add("log10", kMath, F(std::log10(a)));
  add("log1p", kMath, F(std::log1p(a)));
  add("rsqrt", kMath, F(1 / std::sqrt(a)));
  add("erf", kMath, F(std::erf(a)));
  add("sin", kMath, F(std::sin(a)));
  add("cos", kMath, F(std::cos(a)));
  add("tan", kMath, F(std::tan(a)));
  add("asin", kMath, F(std::asin(a)));
  add("acos", kMath, F(std::acos(a)));
  add("atan", kMath, F(std::atan(a)));
  add("sinh", kMath, F(std::sinh(a)));
  add("cosh", kMath, F(std::cosh(a)));
  add("tanh", kTanh, F(std::tanh(a)));
  add("asinh", kMath, F(std::asinh(a)));
  add("acosh", kMath, F(std::acosh(a)));
  add("atanh", kMath, F(std::atanh(a)));

  add("relu", kRounded, F(Max<T>(a, 0)));
  add("relu6", kRounded, F(Min<T>(Max<T>(a, 0), 6)));
  add("sigmoid", kSigmoid, F(Sigmoid(a)));
  add("silu", kActivation, F(Gate(a, Sigmoid(a))));
  add("mish", kActivation, F(Gate(a, std::tanh(Softplus(a)))));
  add("selu", kActivation,
      F(1.0507009873554804934L * (a > 0 ? a : 1.6732632423543772848L * std::expm1(a))));
  add("softsign", kActivation, F(std::isinf(a) ? std::copysign(T{1}, a) : a / (1 + std::abs(a))));
  add("hardsigmoid", kActivation, F(Min<T>(Max<T>(a + 3, 0), 6) / 6));
  add("hardswish", kActivation, F(Gate(a, Min<T>(Max<T>(a + 3, 0), 6) / 6)));
  add("gelu", kActivation, F(Gate(a, std::erfc(-a / std::numbers::sqrt2_v<T>) / 2)));
  add("gelu", kActivation, F(GeluTanh(a))).attrs = {{"approximate", "tanh"}};
  add("leaky_relu", kActivation, F(a < 0 ? a / 100 : a));
  add("leaky_relu", kActivation, F(Max<T>(a, 0))).attrs = {{"negative_slope", 0.0}};
  add("elu", kActivation, F(a > 0 ? a : std::expm1(a)));
  add("elu", kActivation, F(a > 0 ? a : 300 * std::expm1(a))).attrs = {{"alpha", 300.0}};
  add("softplus", kActivation, F(Softplus(a)));
  add("softplus", kActivation, F(Softplus(a * 3) / 3)).attrs = {{"beta", 3.0}};
  add("prelu", kRounded, F(a == 0 ? a * b : (a < 0 ? Gate(a, b) : a)));

  add("add", kRounded, F(a + b));
  add("sub", kRounded, F(a - b));
  add("mul", kRounded, F(a * b)).integer = I(static_cast<int64_t>(a * b));
  add("div", kRounded, F(a / b));
  // glibc's powl(-inf, -2^63) is wrong.
  add("pow", kMath, F(std::isinf(a) ? pow(a, b) : std::pow(a, b))).integer = Power;
  add("maximum", kRounded, F(Max(a, b)));
  add("minimum", kRounded, F(Min(a, b)));
  add("floor_divide", kMath, F(FloorDivide(a, b))).integer = FloorQuotient;
  add("trunc_divide", kMath, F(std::trunc(a / b))).integer = I(a / b);
  add("remainder", kRounded, F(Remainder(a, b))).integer = I(a - FloorQuotient(a, b) * b);
  add("fmod", kRounded, F(std::fmod(a, b))).integer = I(a % b);
  add("atan2", kMath, F(std::atan2(a, b)));
  add("eq", kRounded, F(a == b));
  add("ne", kRounded, F(a != b));
  add("lt", kRounded, F(a < b));
  add("le", kRounded, F(a <= b));
  add("gt", kRounded, F(a > b));
  add("ge", kRounded, F(a >= b));

  add("logical_and", kRounded, F(a != 0 && b != 0));
  add("logical_or", kRounded, F(a != 0 || b != 0));
  add("logical_xor", kRounded, F(a != b));
  add("logical_not", kRounded, F(a == 0));
  add("bitwise_and", kRounded, F(static_cast<int64_t>(a) & static_cast<int64_t>(b)));
  add("bitwise_or", kRounded, F(static_cast<int64_t>(a) | static_cast<int64_t>(b)));
  add("bitwise_xor", kRounded, F(static_cast<int64_t>(a) ^ static_cast<int64_t>(b)));
  add("bitwise_not", kRounded, F(-a - 1));

  add("where", kRounded, F(a != 0 ? b : c));
  add("clamp", kRounded, F(Min(Max(a, b), c)));
  add("lerp", kOperands, F(a + c * (b - a)));
  return table;
}

}  // namespace

Real Reference::Allowed(Dtype dtype, Real exact_result, Real largest_operand, bool gpu) const {
  if (!kFloats.contains(dtype)) return 0;
  const Real ulp = Ulp(dtype, exact_result);
  const bool half = kHalves.contains(dtype);
  const Real activation = ulp * (half ? 1 : gpu ? 32 : 8);
  switch (bound) {
    case kRounded:
      // The reference for f64 is itself rounded, so it cannot settle a near tie.
      return dtype == Dtype::kF64 ? 0.5005L * ulp
                                  : Distance(dtype, RoundTo(dtype, exact_result), exact_result);
    case kMath:
    case kTanh:
      if (half) return ulp;
      if (gpu) return OpenClUlps(op) * ulp;
      return dtype == Dtype::kF32 || bound == kTanh ? 2 * ulp : ulp;
    case kSigmoid:
      return activation;
    case kActivation:
      return std::max(activation,
                      4 * Epsilon(ComputeDtype(dtype)) * std::max<Real>(1, largest_operand));
    case kOperands:
      return 2 * Epsilon(dtype) * std::max(largest_operand, std::abs(exact_result)) + ulp;
  }
  return 0;
}

const std::vector<Reference>& References() {
  static const auto& table = *new std::vector(MakeTable());
  return table;
}

Real ReferenceCast(Real value, Dtype from, Dtype to) {
  if (kFloats.contains(from) && kIntegers.contains(to)) {
    value =
        std::isnan(value) ? 0 : std::clamp<Real>(value, RangeOf(to).lowest, RangeOf(to).highest);
  }
  return RoundTo(to, value);
}

}  // namespace opmux::test

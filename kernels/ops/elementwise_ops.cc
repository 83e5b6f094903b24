// The table of elementwise ops. docs/adding-an-op.md shows how to add a row.
#include "kernels/ops/op_table.h"

namespace opmux {
namespace {

using enum Complexity;

absl::StatusOr<OutputTypes> SameDtype(const OpCall& call) { return BroadcastTo(call.dtype, call); }
absl::StatusOr<OutputTypes> ToBool(const OpCall& call) { return BroadcastTo(Dtype::kBool, call); }
absl::StatusOr<OutputTypes> ToAttribute(const OpCall& call) {
  return BroadcastTo(call.attrs.DtypeValue("dtype"), call);
}

}  // namespace

void AddElementwiseOps(OpTable& table) {
  const auto unary = [&](const char* name, DtypeSet dtypes, Complexity cost, const char* doc) {
    return table.Add(name, dtypes, cost, doc).Kind(OpKind::kElementwise).Rule(SameDtype);
  };
  const auto binary = [&](const char* name, DtypeSet dtypes, Complexity cost, const char* doc) {
    return unary(name, dtypes, cost, doc).Inputs({"a", "b"});
  };

  table.Category("unary");
  unary("abs", kNumbers, kSimple, "The absolute value.");
  unary("neg", kNumbers, kSimple, "-x.");
  unary("sign", kNumbers, kSimple, "-1, 0 or 1; NaN stays NaN.");
  unary("square", kNumbers, kSimple, "x * x.");
  unary("floor", kNumbers, kSimple, "Rounds down.");
  unary("ceil", kNumbers, kSimple, "Rounds up.");
  unary("round", kNumbers, kSimple, "Rounds to the nearest integer, ties to even.");
  unary("trunc", kNumbers, kSimple, "Rounds toward zero.");
  unary("exp", kFloats, kModerate, "e to the power x.");
  unary("exp2", kFloats, kModerate, "2 to the power x.");
  unary("expm1", kFloats, kComplex, "exp(x) - 1, accurate near 0.");
  unary("log", kFloats, kModerate, "The natural logarithm.");
  unary("log2", kFloats, kComplex, "The logarithm to base 2.");
  unary("log10", kFloats, kComplex, "The logarithm to base 10.");
  unary("log1p", kFloats, kComplex, "log(1 + x), accurate near 0.");
  unary("sqrt", kFloats, kModerate, "The square root.");
  unary("rsqrt", kFloats, kModerate, "1 / sqrt(x).");
  unary("reciprocal", kFloats, kSimple, "1 / x.");
  unary("erf", kFloats, kModerate, "The error function.");
  unary("sin", kFloats, kModerate, "The sine, of radians.");
  unary("cos", kFloats, kModerate, "The cosine, of radians.");
  unary("tan", kFloats, kComplex, "The tangent, of radians.");
  unary("asin", kFloats, kComplex, "The inverse sine.");
  unary("acos", kFloats, kComplex, "The inverse cosine.");
  unary("atan", kFloats, kComplex, "The inverse tangent.");
  unary("sinh", kFloats, kComplex, "The hyperbolic sine.");
  unary("cosh", kFloats, kComplex, "The hyperbolic cosine.");
  unary("tanh", kFloats, kModerate, "The hyperbolic tangent.");
  unary("asinh", kFloats, kComplex, "The inverse hyperbolic sine.");
  unary("acosh", kFloats, kComplex, "The inverse hyperbolic cosine.");
  unary("atanh", kFloats, kComplex, "The inverse hyperbolic tangent.");
  unary("isnan", kFloats, kSimple, "Whether x is NaN, as bool.").Rule(ToBool);
  unary("isinf", kFloats, kSimple, "Whether x is infinite, as bool.").Rule(ToBool);
  unary("isfinite", kFloats, kSimple, "Whether x is neither, as bool.").Rule(ToBool);
  unary("cast", kAnyDtype, kSimple, "Converts to another dtype.")
      .Required("dtype", AttrType::kDtype, "The dtype of the result.")
      .Rule(ToAttribute);

  table.Category("activation");
  unary("relu", kNumbers, kSimple, "max(x, 0).");
  unary("relu6", kNumbers, kSimple, "min(max(x, 0), 6).");
  unary("sigmoid", kFloats, kModerate, "1 / (1 + exp(-x)).");
  unary("silu", kFloats, kModerate, "x * sigmoid(x).");
  unary("mish", kFloats, kModerate, "x * tanh(softplus(x)).");
  unary("selu", kFloats, kModerate, "1.0507 * elu(x) with an alpha of 1.6733.");
  unary("softsign", kFloats, kSimple, "x / (1 + abs(x)).");
  unary("hardsigmoid", kFloats, kSimple, "relu6(x + 3) / 6.");
  unary("hardswish", kFloats, kSimple, "x * hardsigmoid(x).");
  unary("gelu", kFloats, kModerate, "x times the standard normal distribution function of x.")
      .Choice("approximate", {"none", "tanh"}, "Which formula: the erf form or the tanh form.");
  unary("leaky_relu", kFloats, kSimple, "x if it is positive, else negative_slope * x.")
      .Float("negative_slope", 0.01, "The slope below 0.");
  unary("elu", kFloats, kModerate, "x if it is positive, else alpha * (exp(x) - 1).")
      .Float("alpha", 1, "The scale below 0.");
  unary("softplus", kFloats, kComplex, "log(1 + exp(beta * x)) / beta.")
      .Float("beta", 1, "The sharpness of the bend.");
  unary("prelu", kFloats, kSimple, "x if it is positive, else weight * x.").Inputs({"x", "weight"});

  table.Category("binary");
  binary("add", kNumbers, kSimple, "a + b.").Commutative().Associative();
  binary("sub", kNumbers, kSimple, "a - b.");
  binary("mul", kNumbers, kSimple, "a * b.").Commutative().Associative();
  binary("div", kFloats, kSimple, "a / b.");
  binary("pow", kNumbers, kComplex, "a to the power b.").FailsOn(kIntegers);
  binary("maximum", kNumbers, kSimple, "The larger of a and b.").Commutative().Associative();
  binary("minimum", kNumbers, kSimple, "The smaller of a and b.").Commutative().Associative();
  binary("floor_divide", kNumbers, kComplex, "a / b, rounded down.").FailsOn(kIntegers);
  binary("trunc_divide", kNumbers, kModerate, "a / b, rounded toward zero.").FailsOn(kIntegers);
  binary("remainder", kNumbers, kComplex, "a modulo b, with the sign of b.").FailsOn(kIntegers);
  binary("fmod", kNumbers, kComplex, "a modulo b, with the sign of a.").FailsOn(kIntegers);
  binary("atan2", kFloats, kComplex, "The angle of the point (b, a).");
  binary("eq", kAnyDtype, kSimple, "a == b, as bool.").Rule(ToBool).Commutative();
  binary("ne", kAnyDtype, kSimple, "a != b, as bool.").Rule(ToBool).Commutative();
  binary("lt", kAnyDtype, kSimple, "a < b, as bool.").Rule(ToBool);
  binary("le", kAnyDtype, kSimple, "a <= b, as bool.").Rule(ToBool);
  binary("gt", kAnyDtype, kSimple, "a > b, as bool.").Rule(ToBool);
  binary("ge", kAnyDtype, kSimple, "a >= b, as bool.").Rule(ToBool);

  table.Category("logic");
  binary("logical_and", kBools, kSimple, "Both are true.").Commutative().Associative();
  binary("logical_or", kBools, kSimple, "Either is true.").Commutative().Associative();
  binary("logical_xor", kBools, kSimple, "Exactly one is true.").Commutative().Associative();
  unary("logical_not", kBools, kSimple, "x is false.");
  binary("bitwise_and", kIntegers, kSimple, "The bits set in both.").Commutative().Associative();
  binary("bitwise_or", kIntegers, kSimple, "The bits set in either.").Commutative().Associative();
  binary("bitwise_xor", kIntegers, kSimple, "The bits that differ.").Commutative().Associative();
  unary("bitwise_not", kIntegers, kSimple, "Flips every bit.");

  table.Category("ternary");
  unary("where", kAnyDtype, kSimple, "a where the bool condition holds, else b.")
      .Inputs({"condition", "a", "b"})
      .InputDtypes(0, kBools);
  unary("clamp", kNumbers, kSimple, "minimum(maximum(x, min), max).").Inputs({"x", "min", "max"});
  unary("lerp", kFloats, kSimple, "start + weight * (end - start).")
      .Inputs({"start", "end", "weight"});
}

}  // namespace opmux

#include "kernels/gpu/ops/expressions.h"

#include "absl/strings/str_cat.h"
#include "kernels/core/layout.h"

namespace opmux::gpu {
namespace {

using absl::StrCat;

struct Table {
  void Floats(const char* op, const std::string& text) { rows[op].for_floats = text; }
  void Integers(const char* op, const std::string& text, const char* failure = nullptr) {
    rows[op].for_integers = text;
    rows[op].failure = failure;
  }
  void Both(const char* op, const std::string& text) { rows[op] = {text, text}; }

  absl::flat_hash_map<std::string, Expression> rows;
};

void AddUnary(Table& add) {
  for (const char* op : {"exp2", "expm1", "log",   "log2",  "log10", "log1p", "sqrt", "rsqrt",
                         "erf",  "sin",   "cos",   "tan",   "asin",  "acos",  "atan", "sinh",
                         "cosh", "tanh",  "asinh", "acosh", "atanh", "floor", "ceil", "trunc"}) {
    add.Floats(op, StrCat("y = ", op, "(a);"));
  }
  // PoCL's f64 exp overflows a little early.
  add.Floats("exp",
             "const bool huge = sizeof(T) == 8 && a > 709;"
             "y = exp(huge ? a - 1 : a); if (huge) y *= (T)2.718281828459045;");
  add.Floats("round", "y = rint(a);");
  for (const char* op : {"floor", "ceil", "round", "trunc"}) add.Integers(op, "y = a;");
  add.Floats("abs", "y = fabs(a);");
  add.Integers("abs", "y = a < 0 ? 0 - (U)a : a;");
  add.Floats("neg", "y = -a;");
  add.Integers("neg", "y = 0 - (U)a;");
  add.Both("sign", "y = a > 0 ? 1 : a < 0 ? -1 : a;");
  add.Floats("square", "y = a * a;");
  add.Integers("square", "y = (U)a * a;");
  add.Floats("reciprocal", "y = 1 / a;");
  add.Floats("isnan", "y = a != a;");
  add.Floats("isinf", "y = fabs(a) == INFINITY;");
  add.Floats("isfinite", "y = fabs(a) < INFINITY;");
}

// Each gives its limit at infinity, and passes NaN on.
void AddActivations(Table& add) {
  // Neither form overflows on its side of 0.
  const auto sigmoid = [](const char* x) {
    return StrCat("const T z = ", x, ", e = exp(-fabs(z)), gate = (z < 0 ? e : 1) / (1 + e);");
  };
  const std::string gated = "y = gate == 0 ? 0 : a * gate;";
  const std::string hard = "const T gate = (a < -3 ? 0 : a > 3 ? 6 : a + 3) / 6;";
  add.Both("relu", "y = a < 0 ? 0 : a;");
  add.Both("relu6", "y = a < 0 ? 0 : a > 6 ? 6 : a;");
  add.Floats("sigmoid", sigmoid("a") + "y = gate;");
  add.Floats("silu", sigmoid("a") + gated);
  add.Floats("mish",
             "const T e = exp(a > 40 ? 40 : a), n = e * (e + 2), gate = n / (n + 2);" + gated);
  add.Floats("selu", "y = a < 0 ? (T)1.7580993408473769 * expm1(a) : (T)1.0507009873554805 * a;");
  add.Floats("softsign", "y = fabs(a) == INFINITY ? copysign((T)1, a) : a / (1 + fabs(a));");
  add.Floats("hardsigmoid", hard + "y = gate;");
  add.Floats("hardswish", hard + gated);
  add.Floats("gelu", "const T gate = (1 + erf(a * (T)0.7071067811865476)) / 2;" + gated);
  add.Floats("gelu:tanh",
             sigmoid("a * ((T)1.5957691216057308 + (T)0.07135481627260025 * a * a)") + gated);
  for (const char* op : {"leaky_relu", "prelu"}) {
    add.Floats(op, "y = a > 0 ? a : (b == 0 && a < -1 ? -1 : a) * b;");
  }
  add.Floats("elu", "y = a < 0 ? b * expm1(a) : a;");
  add.Floats("softplus", "const T z = a * b; y = (z > 0 ? a : 0) + log1p(exp(-fabs(z))) / b;");
}

void AddArithmetic(Table& add) {
  for (const auto& [op, sign] : {std::pair{"add", "+"}, {"sub", "-"}, {"mul", "*"}}) {
    add.Floats(op, StrCat("y = a ", sign, " b;"));
    add.Integers(op, StrCat("y = (U)a ", sign, " b;"));
  }
  add.Floats("div", "y = a / b;");
  add.Floats("atan2", "y = atan2(a, b);");
  add.Floats("pow", "y = b == 2 ? a * a : pow(a, b);");
  add.Integers("pow",
               "U product = 1, power = a; failed = b < 0;"
               "for (T n = b; n > 0; n >>= 1, power *= power) if (n & 1) product *= power;"
               "y = product;",
               kNegativePower);
  add.Both("maximum", "y = MAXIMUM(a, b);");
  add.Both("minimum", "y = MINIMUM(a, b);");
  add.Both("clamp", "const T raised = MAXIMUM(a, b); y = MINIMUM(raised, c);");
  add.Both("where", "y = a ? b : c;");
  add.Floats("lerp", "y = fabs(c) < 0.5f ? fma(c, b - a, a) : fma(c - 1, b - a, b);");
}

// With q and r from truncating division; floor division adjusts both where `below` holds.
void AddDivisions(Table& add) {
  const std::string below = "const bool below = r != 0 && (r < 0) != (b < 0);";
  const std::string floats = "const T r = fmod(a, b);" + below;
  const std::string integers =
      "failed = b == 0;"
      "const T q = b == -1 ? (T)(0 - (U)a) : a / (b == 0 ? 1 : b), r = a - (U)q * b;" +
      below;
  add.Floats("trunc_divide", "y = trunc(a / b);");
  add.Floats("fmod", "y = fmod(a, b);");
  add.Floats("remainder", floats + "y = below ? r + b : r;");
  add.Floats("floor_divide",
             floats +
                 "const T near = (a - r) / b - below, whole = floor(near);"
                 "y = b == 0 ? a / b : copysign(whole + (near - whole > 0.5f), a / b);");
  add.Integers("trunc_divide", integers + "y = q;", kDividedByZero);
  add.Integers("floor_divide", integers + "y = (U)q - below;", kDividedByZero);
  add.Integers("fmod", integers + "y = r;", kDividedByZero);
  add.Integers("remainder", integers + "y = below ? r + b : r;", kDividedByZero);
}

void AddLogic(Table& add) {
  for (const auto& [op, sign] : {std::pair{"eq", "=="},
                                 {"ne", "!="},
                                 {"lt", "<"},
                                 {"le", "<="},
                                 {"gt", ">"},
                                 {"ge", ">="}}) {
    add.Both(op, StrCat("y = a ", sign, " b;"));
  }
  for (const auto& [op, sign] : {std::pair{"and", "&"}, {"or", "|"}, {"xor", "^"}}) {
    for (const char* family : {"logical_", "bitwise_"}) {
      add.Integers(StrCat(family, op).c_str(), StrCat("y = a ", sign, " b;"));
    }
  }
  add.Integers("logical_not", "y = !a;");
  add.Integers("bitwise_not", "y = ~a;");
}

}  // namespace

const absl::flat_hash_map<std::string, Expression>& Expressions() {
  static const Table& table = *[] {
    auto* made = new Table;
    for (const auto add : {AddUnary, AddActivations, AddArithmetic, AddDivisions, AddLogic}) {
      add(*made);
    }
    return made;
  }();
  return table.rows;
}

}  // namespace opmux::gpu

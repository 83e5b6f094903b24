// ONNX's elementwise operators and activations.
#include <cmath>

#include "server/models/onnx/operators.h"
#include "server/models/onnx/tensors.h"

namespace opmux::onnx {
namespace {

Value Chain(const char* op, const Node& n) {
  Value result = n[0];
  for (size_t i = 1; i < n.inputs.size(); ++i) result = Op(op, {result, n[i]});
  return result;
}

Results Pow(Node& n) {
  const Value& x = n[0];
  if (!kFloats.contains(x.dtype())) {
    const Dtype common = kFloats.contains(n[1].dtype()) ? Dtype::kF64 : Dtype::kI64;
    return Op("pow", {x.To(common), n[1].To(common)}).To(x.dtype());
  }
  // Exporters write a layer norm's square and GELU's cube like this.
  if (n[1].is_constant() && n[1].elements() == 1 && n[1].rank() <= x.rank()) {
    if (n[1].ReadFloat() == 2) return x * x;
    if (n[1].ReadFloat() == 3) return x * x * x;
  }
  return Op("pow", {x, n[1].To(x.dtype())});
}

Results Clip(Node& n) {
  Value y = n[0];
  for (const auto& [input, name, op] : {std::tuple(1, "min", "maximum"), {2, "max", "minimum"}}) {
    if (n.has(input)) y = Op(op, {y, n[input]});
    if (n.Find(name) != nullptr) y = Op(op, {y, y.Like(n.Float(name, 0))});
  }
  return y;
}

Results IsInf(Node& n) {
  const bool negative = n.Flag("detect_negative", true);
  const bool positive = n.Flag("detect_positive", true);
  if (negative && positive) return n[0]("isinf");
  if (!negative && !positive) return n[0] < -INFINITY;
  return n[0]("isinf") & (positive ? n[0] > 0 : n[0] < 0);
}

Results Dropout(Node& n) {
  if (n.has(2) && n[2].ReadInt() != 0 && !(n.has(1) && n[1].ReadFloat() == 0)) {
    Lack("Dropout in training mode; call eval() on the module before exporting it");
  }
  return {n[0], n.wants(1) ? n.Scalar(1, Dtype::kBool).Expand(n[0].shape()) : Value()};
}

// Moving by a number of bits is multiplying or dividing by a power of two.
Results BitShift(Node& n) {
  const Value x = n[0].To(Dtype::kI64);
  const Value by = n[1].To(Dtype::kI64);
  const Value within = (by >= 0) & (by < static_cast<double>(8 * SizeOf(n[0].dtype())));
  const auto power = [&](double most) {
    return Op("pow", {x.Like(2), Op("clamp", {by, by.Like(0), by.Like(most)})});
  };
  if (n.Choice("direction", {"LEFT", "RIGHT"}) == "LEFT") {
    return Where(within, x * power(63), x.Like(0)).To(n[0].dtype());
  }
  const Value sign = Where(x < 0, x.Like(-1), x.Like(0));
  return Where(within & (by < 63), Op("floor_divide", {x, power(62)}), sign).To(n[0].dtype());
}

Value Gelu(const Node& n) {
  return n[0]("gelu", {{"approximate",
                        n.Choice("approximate", {"none", "tanh"}) == "tanh" ? "tanh" : "none"}});
}

Value Swish(const Node& n) {
  const double alpha = n.Float("alpha", 1);
  return alpha == 1 ? n[0]("silu") : n[0] * (n[0] * alpha)("sigmoid");
}

void AddActivations(OperatorTable& table) {
  table.Add("LeakyRelu", 1, "alpha", [](Node& n) {
    return n[0]("leaky_relu", {{"negative_slope", n.Float("alpha", 0.01F)}});
  });
  table.Add("Elu", 1, "alpha",
            [](Node& n) { return n[0]("elu", {{"alpha", n.Float("alpha", 1)}}); });
  table.AddInF32("Selu", 1, "alpha gamma", [](Node& n) {
    return n[0]("elu", {{"alpha", n.Float("alpha", 1.67326319F)}}) * n.Float("gamma", 1.05070102F);
  });
  table.AddInF32("Celu", 1, "alpha", [](Node& n) {
    const double alpha = n.Float("alpha", 1);
    return Where(n[0] > 0, n[0], (n[0] / alpha)("expm1") * alpha);
  });
  table.AddInF32("HardSigmoid", 1, "alpha beta", [](Node& n) {
    return Op("clamp",
              {n[0] * n.Float("alpha", 0.2F) + n.Float("beta", 0.5), n[0].Like(0), n[0].Like(1)});
  });
  table.Add("ThresholdedRelu", 1, "alpha",
            [](Node& n) { return Where(n[0] > n.Float("alpha", 1), n[0], n[0].Like(0)); });
  table.AddInF32("Shrink", 1, "lambd bias", [](Node& n) {
    const Value x = kFloats.contains(n[0].dtype()) ? n[0] : n[0].To(Dtype::kF64);
    const double lambda = n.Float("lambd", 0.5);
    const double bias = n.Float("bias", 0);
    return Where(x < -lambda, x + bias, Where(x > lambda, x - bias, x.Like(0))).To(n[0].dtype());
  });
  table.Add("PRelu", 2, "", [](Node& n) { return Where(n[0] < 0, n[0] * n[1], n[0]); })
      .first_opset = 7;
  table.Add("Gelu", 1, "approximate", Gelu);
  table.AddInF32("Swish", 1, "alpha", Swish);
  table.AddInF32("GeGLU", 2, "approximate", [](Node& n) { return Gelu(n) * n[1]; });
  table.AddInF32("SwiGLU", 2, "alpha", [](Node& n) { return Swish(n) * n[1]; });
}

}  // namespace

void AddElementwise(OperatorTable& table) {
  using Pairs = std::initializer_list<std::pair<const char*, const char*>>;
  for (const auto& [type, op] : Pairs{{"Abs", "abs"},
                                      {"Acos", "acos"},
                                      {"Acosh", "acosh"},
                                      {"Asin", "asin"},
                                      {"Asinh", "asinh"},
                                      {"Atan", "atan"},
                                      {"Atanh", "atanh"},
                                      {"BitwiseNot", "bitwise_not"},
                                      {"Ceil", "ceil"},
                                      {"Cos", "cos"},
                                      {"Cosh", "cosh"},
                                      {"Erf", "erf"},
                                      {"Exp", "exp"},
                                      {"Expm1", "expm1"},
                                      {"Floor", "floor"},
                                      {"HardSwish", "hardswish"},
                                      {"IsNaN", "isnan"},
                                      {"Log", "log"},
                                      {"Log1p", "log1p"},
                                      {"Mish", "mish"},
                                      {"Neg", "neg"},
                                      {"Not", "logical_not"},
                                      {"Reciprocal", "reciprocal"},
                                      {"Relu", "relu"},
                                      {"Round", "round"},
                                      {"Sigmoid", "sigmoid"},
                                      {"Sign", "sign"},
                                      {"Sin", "sin"},
                                      {"Sinh", "sinh"},
                                      {"Softplus", "softplus"},
                                      {"Softsign", "softsign"},
                                      {"Sqrt", "sqrt"},
                                      {"Tan", "tan"},
                                      {"Tanh", "tanh"}}) {
    table.Add(type, 1, "", [name = op](Node& n) { return n[0](name); });
  }
  for (const auto& [type, op] : Pairs{{"Add", "add"},
                                      {"And", "logical_and"},
                                      {"BitwiseAnd", "bitwise_and"},
                                      {"BitwiseOr", "bitwise_or"},
                                      {"BitwiseXor", "bitwise_xor"},
                                      {"Equal", "eq"},
                                      {"Greater", "gt"},
                                      {"GreaterOrEqual", "ge"},
                                      {"Less", "lt"},
                                      {"LessOrEqual", "le"},
                                      {"Mul", "mul"},
                                      {"Or", "logical_or"},
                                      {"Sub", "sub"},
                                      {"Xor", "logical_xor"}}) {
    table.Add(type, 2, "", [name = op](Node& n) { return Op(name, {n[0], n[1]}); });
  }
  for (const auto& [type, op] : Pairs{{"Max", "maximum"}, {"Min", "minimum"}, {"Sum", "add"}}) {
    table.AddInF32(type, OperatorTable::kAny, "", [name = op](Node& n) { return Chain(name, n); });
  }
  table.AddInF32("Mean", OperatorTable::kAny, "",
                 [](Node& n) { return Chain("add", n) / static_cast<double>(n.inputs.size()); });
  table.Add("Div", 2, "", [](Node& n) {
    return Op(kFloats.contains(n[0].dtype()) ? "div" : "trunc_divide", {n[0], n[1]});
  });
  table.Add("Mod", 2, "fmod",
            [](Node& n) { return Op(n.Flag("fmod") ? "fmod" : "remainder", {n[0], n[1]}); });
  table.AddInF32("Pow", 2, "", Pow);
  table.Add("BitShift", 2, "direction", BitShift);
  table.Add("Clip", 3, "min max", Clip);
  table.Add("IsInf", 1, "detect_negative detect_positive", IsInf);
  table.Add("Where", 3, "", [](Node& n) { return Where(n[0], n[1], n[2]); });
  table.Add("Identity", 1, "", [](Node& n) { return n[0]; });
  table.Add("Dropout", 3, "ratio seed", Dropout).first_opset = 7;
  // The other two attributes concern only 8-bit floats. Flatten has checked the type.
  table.Add("Cast", 1, "to saturate round_mode",
            [](Node& n) { return n[0].To(*DtypeOf(n.Int("to"))); });
  table.Add("CastLike", 2, "saturate round_mode", [](Node& n) { return n[0].To(n[1].dtype()); });
  AddActivations(table);
}

}  // namespace opmux::onnx

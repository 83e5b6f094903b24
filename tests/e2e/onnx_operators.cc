#include "tests/e2e/onnx_operators.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/ascii.h"

namespace opmux::test {
namespace {

using N = const OnnxNode&;
using Ints = std::vector<int64_t>;

struct Table {
  void operator()(const std::string& name, const std::function<Values(N)>& map) {
    operators[name] = [map](N n) { return std::vector{map(n)}; };
  }
  OnnxOperators operators;
};

Values Like(const Values& x, Real value) { return Values::Scalar(x.dtype, value); }
int64_t Rank(const Values& x) { return std::ssize(x.shape); }
int64_t Dim(const Values& x, int64_t axis) { return axis < 0 ? axis + Rank(x) : axis; }
Ints ShapeOf(const Values& x) { return {x.shape.begin(), x.shape.end()}; }

std::vector<Values> All(N n) {
  std::vector<Values> all;
  for (size_t i = 0; n.Has(i); ++i) all.push_back(n[i]);
  return all;
}

Values Cast(N n, const Values& x, Dtype dtype) {
  if (x.dtype == Dtype::kF32 && dtype == Dtype::kBF16) {
    throw LeftOut{"Its expected values are truncated to bf16, not rounded."};
  }
  return n.Run("cast", {x}, {{"dtype", std::string(Name(dtype))}});
}

Values Chain(N n, const char* op) {
  Values result = n.Run(op, {n[0], n.Has(1) ? n[1] : op[0] == 'a' ? Like(n[0], 0) : n[0]});
  for (size_t i = 2; n.Has(i); ++i) result = n.Run(op, {result, n[i]});
  return result;
}

void AddElementwise(Table& add) {
  for (const char* name :
       {"Abs",       "Neg",   "Sign",       "Floor", "Ceil",    "Round",    "Exp",
        "Log",       "Sqrt",  "Reciprocal", "Erf",   "Sin",     "Cos",      "Tan",
        "Asin",      "Acos",  "Atan",       "Sinh",  "Cosh",    "Tanh",     "Asinh",
        "Acosh",     "Atanh", "IsNaN",      "Relu",  "Sigmoid", "Softsign", "Softplus",
        "HardSwish", "Add",   "Sub",        "Mul",   "PRelu",   "Where",    "MatMul"}) {
    add(name, [name](N n) { return n.Run(absl::AsciiStrToLower(name), All(n)); });
  }
  for (const auto& [name, op] : std::map<std::string, std::string>{{"Not", "logical_not"},
                                                                   {"And", "logical_and"},
                                                                   {"Or", "logical_or"},
                                                                   {"Xor", "logical_xor"},
                                                                   {"Equal", "eq"},
                                                                   {"Less", "lt"},
                                                                   {"LessOrEqual", "le"},
                                                                   {"Greater", "gt"},
                                                                   {"GreaterOrEqual", "ge"}}) {
    add(name, [op](N n) { return n.Run(op, All(n)); });
  }
  add("Div",
      [](N n) { return n.Run(kFloats.contains(n[0].dtype) ? "div" : "trunc_divide", All(n)); });
  add("Mod", [](N n) { return n.Run(n.Int("fmod", 0) == 1 ? "fmod" : "remainder", All(n)); });
  add("Pow", [](N n) { return n.Run("pow", {n[0], Cast(n, n[1], n[0].dtype)}); });
  add("Max", [](N n) { return Chain(n, "maximum"); });
  add("Min", [](N n) { return Chain(n, "minimum"); });
  add("Sum", [](N n) { return Chain(n, "add"); });
  add("Mean", [](N n) { return n.Run("mean", {n.Run("stack", All(n))}, {{"dim", 0}}); });
  add("Cast", [](N n) { return Cast(n, n[0], DtypeFromOnnx(static_cast<int>(n.Int("to", 0)))); });
  add("CastLike", [](N n) { return Cast(n, n[0], n[1].dtype); });
  add("Clip", [](N n) {
    return n.Run("clamp",
                 {n[0], n.Has(1) ? n[1] : Like(n[0], -128), n.Has(2) ? n[2] : Like(n[0], 127)});
  });
  add("Elu", [](N n) { return n.Run("elu", {n[0]}, {{"alpha", n.Float("alpha", 1)}}); });
  add("LeakyRelu", [](N n) {
    return n.Run("leaky_relu", {n[0]}, {{"negative_slope", n.Float("alpha", 0.01)}});
  });
  add("Selu", [](N n) {
    if (n.Attr("alpha") == nullptr) return n.Run("selu", {n[0]});
    return n.Run("mul", {n.Run("elu", {n[0]}, {{"alpha", n.Float("alpha", 0)}}),
                         Like(n[0], n.Float("gamma", 0))});
  });
  add("HardSigmoid", [](N n) {
    const Values scaled = n.Run("mul", {n[0], Like(n[0], 6 * n.Float("alpha", 0.2))});
    return n.Run("hardsigmoid", {n.Run("add", {scaled, Like(n[0], 6 * n.Float("beta", 0.5) - 3)})});
  });
  add("IsInf", [](N n) {
    if (n.Int("detect_negative", 1) == n.Int("detect_positive", 1)) return n.Run("isinf", {n[0]});
    return n.Run("eq", {n[0], Like(n[0], n.Int("detect_positive", 1) == 1 ? kInf : -kInf)});
  });
}

Values Reduce(N n, const char* op, const Values& x, OpAttrs attrs = {}) {
  const Ints axes = n.Ints("axes", 1);
  if (axes.empty() && n.Int("noop_with_empty_axes", 0) == 1) {
    throw LeftOut{"It reduces over an empty list of dimensions, which opmux refuses."};
  }
  if (!axes.empty()) attrs.emplace("dim", axes);
  attrs.emplace("keepdim", n.Int("keepdims", 1) == 1);
  return n.Run(op, {x}, attrs);
}

Values Flip(N n, const Values& x, int64_t dim) { return n.Run("flip", {x}, {{"dims", dim}}); }

Values Search(N n, const char* op) {
  const int64_t dim = Dim(n[0], n.Int("axis", 0));
  const OpAttrs attrs = {{"dim", dim}, {"keepdim", n.Int("keepdims", 1) == 1}};
  if (n.Int("select_last_index", 0) == 0) return n.Run(op, {n[0]}, attrs);
  return n.Run("sub", {Values::Scalar(Dtype::kI64, n[0].shape[dim] - 1),
                       n.Run(op, {Flip(n, n[0], dim)}, attrs)});
}

void AddReductions(Table& add) {
  for (const auto& [name, op] : std::map<std::string, const char*>{{"Sum", "sum"},
                                                                   {"Prod", "prod"},
                                                                   {"Max", "amax"},
                                                                   {"Min", "amin"},
                                                                   {"Mean", "mean"},
                                                                   {"L2", "norm"},
                                                                   {"LogSumExp", "logsumexp"}}) {
    add("Reduce" + name, [op](N n) { return Reduce(n, op, n[0]); });
  }
  add("ReduceL1", [](N n) { return Reduce(n, "norm", n[0], {{"p", 1}}); });
  add("ReduceLogSum", [](N n) { return n.Run("log", {Reduce(n, "sum", n[0])}); });
  add("ReduceSumSquare", [](N n) { return Reduce(n, "sum", n.Run("square", {n[0]})); });
  add("GlobalMaxPool", [](N n) { return Reduce(n, "amax", n[0], {{"dim", {2, 3}}}); });
  add("GlobalAveragePool", [](N n) { return Reduce(n, "mean", n[0], {{"dim", {2, 3}}}); });
  add("ArgMax", [](N n) { return Search(n, "argmax"); });
  add("ArgMin", [](N n) { return Search(n, "argmin"); });
  add("Softmax", [](N n) { return n.Run("softmax", {n[0]}, {{"dim", n.Int("axis", -1)}}); });
  add("LogSoftmax", [](N n) { return n.Run("log_softmax", {n[0]}, {{"dim", n.Int("axis", -1)}}); });
  add("CumSum", [](N n) {
    const int64_t dim = n.Ints("", 1)[0];
    const auto turn = [&](const Values& x) {
      return n.Int("reverse", 0) == 1 ? Flip(n, x, dim) : x;
    };
    const Values sums = turn(n.Run("cumsum", {turn(n[0])}, {{"dim", dim}}));
    return n.Int("exclusive", 0) == 1 ? n.Run("sub", {sums, n[0]}) : sums;
  });
  add.operators["TopK"] = [](N n) {
    return n.RunAll("topk", {n[0]},
                    {{"k", n.Ints("", 1)[0]},
                     {"dim", n.Int("axis", -1)},
                     {"largest", n.Int("largest", 1) == 1}},
                    {"values", "indices"});
  };
}

Values Resize(N n, size_t scales, bool nearest_fits) {
  Ints size = n.Ints("", 3);
  for (size_t dim = 0; size.size() < 4; ++dim) {
    const Real exact = n[0].shape[dim] * n[scales].values[dim];
    if (exact != std::floor(exact)) throw LeftOut{"Its scale is not the ratio of its sizes."};
    size.push_back(static_cast<int64_t>(exact));
  }
  const std::string mode = n.String("mode", "nearest");
  const std::string grid = n.String("coordinate_transformation_mode", "half_pixel");
  // At whole scales every rule for the nearest pixel but `ceil` picks the same one.
  nearest_fits |= size[2] % n[0].shape[2] == 0 && size[3] % n[0].shape[3] == 0 &&
                  n.Attr("nearest_mode") == nullptr;
  if (mode == "nearest" ? !nearest_fits : mode != "linear" || grid != "half_pixel") {
    throw LeftOut{"It is cubic, or places or picks pixels otherwise than interpolate does."};
  }
  return n.Run("interpolate", {n[0]},
               {{"size", {size[2], size[3]}}, {"mode", mode == "linear" ? "bilinear" : "nearest"}});
}

void AddNetwork(Table& add) {
  add("Resize", [](N n) { return Resize(n, 2, false); });
  add("Upsample", [](N n) { return Resize(n, 1, true); });
  add("Gemm", [](N n) {
    const Values product =
        n.Run("matmul", {n[0], n[1]},
              {{"transpose_a", n.Int("transA", 0) == 1}, {"transpose_b", n.Int("transB", 0) == 1}});
    const Values y = n.Run("mul", {product, Like(product, n.Float("alpha", 1))});
    return n.Has(2) ? n.Run("add", {y, n.Run("mul", {n[2], Like(y, n.Float("beta", 1))})}) : y;
  });
  add.operators["LayerNormalization"] = [](N n) {
    const int64_t first = Dim(n[0], n.Int("axis", -1));
    const double eps = n.Float("epsilon", 1e-5);
    const Values y = n.Run("layer_norm",
                           {n.Run("flatten", {n[0]}, {{"start_dim", first}}),
                            n.Run("flatten", {n[1]}), n.Run("flatten", {n[2]})},
                           {{"eps", eps}});
    Ints dims(Rank(n[0]) - first);
    std::iota(dims.begin(), dims.end(), first);
    const Values variance =
        n.Run("var", {n[0]}, {{"dim", dims}, {"keepdim", true}, {"correction", 0}});
    return std::vector{n.Run("reshape", {y}, {{"shape", ShapeOf(n[0])}}),
                       n.Run("mean", {n[0]}, {{"dim", dims}, {"keepdim", true}}),
                       n.Run("rsqrt", {n.Run("add", {variance, Like(y, eps)})})};
  };
}

const Values& Index(N n) {
  if (std::ranges::min(n[1].values) < 0)
    throw LeftOut{"It has a negative index, which opmux refuses."};
  return n[1];
}

Values Slice(N n) {
  Values x = n[0];
  for (size_t i = 0; i < n[1].values.size(); ++i) {
    const int64_t dim = n.Has(3) ? n.Ints("", 3)[i] : static_cast<int64_t>(i);
    const int64_t step = n.Has(4) ? n.Ints("", 4)[i] : 1;
    if (step < 0) throw LeftOut{"It slices with a negative step, which opmux refuses."};
    x = n.Run(
        "slice", {x},
        {{"dim", dim}, {"start", n.Ints("", 1)[i]}, {"end", n.Ints("", 2)[i]}, {"step", step}});
  }
  return x;
}

void AddShapes(Table& add) {
  add("Constant", [](N n) {
    const onnx::TensorProto& value = n.Attr("value")->t();
    return FromOnnx(value, value.data_type());
  });
  add("ConstantOfShape", [](N n) {
    const onnx::TensorProto& value = n.Attr("value")->t();
    return n.Run("expand", {FromOnnx(value, value.data_type())}, {{"shape", n.Ints("", 0)}});
  });
  add("Shape", [](N n) {
    const Values shape = Values::Vector(Dtype::kI64, {n[0].shape.begin(), n[0].shape.end()});
    return n.Run("slice", {shape}, {{"start", n.Int("start", 0)}, {"end", n.Int("end", 99)}});
  });
  add("Size", [](N n) {
    return n.Run("prod", {Values::Vector(Dtype::kI64, {n[0].shape.begin(), n[0].shape.end()})});
  });
  add("Reshape", [](N n) {
    Ints shape = n.Ints("", 1);
    for (size_t dim = 0; dim < shape.size() && n.Int("allowzero", 0) == 0; ++dim) {
      if (shape[dim] == 0) shape[dim] = n[0].shape[dim];
    }
    return n.Run("reshape", {n[0]}, {{"shape", shape}});
  });
  add("Flatten", [](N n) {
    const int64_t rows = Elements(ShapeView(n[0].shape).first(Dim(n[0], n.Int("axis", 1))));
    return n.Run("unflatten", {n.Run("flatten", {n[0]})}, {{"dim", 0}, {"sizes", {rows, -1}}});
  });
  add("Squeeze", [](N n) { return n.Run("squeeze", {n[0]}, {{"dim", n.Ints("axes", 1)}}); });
  add("Unsqueeze", [](N n) {
    Ints dims = n.Ints("axes", 1);
    std::ranges::sort(dims);
    Values x = n[0];
    for (const int64_t dim : dims) x = n.Run("unsqueeze", {x}, {{"dim", dim}});
    return x;
  });
  add("Transpose", [](N n) {
    Ints dims(Rank(n[0]));
    std::iota(dims.rbegin(), dims.rend(), 0);
    return n.Run("permute", {n[0]},
                 {{"dims", n.Attr("perm") != nullptr ? n.Ints("perm", 1) : dims}});
  });
  add("Expand", [](N n) {
    const Shape shape = Broadcast(n[0].shape, n.Ints("", 1)).value();
    return n.Run("expand", {n[0]}, {{"shape", Ints(shape.begin(), shape.end())}});
  });
  add("Pad", [](N n) {
    if (n.String("mode", "constant") != "constant")
      throw LeftOut{"It pads by reflecting or repeating."};
    Ints pad;
    for (int64_t dim = Rank(n[0]); dim-- > 0;)
      pad.insert(pad.end(), {n.Ints("", 1)[dim], n.Ints("", 1)[dim + Rank(n[0])]});
    return n.Run("pad", {n[0]}, {{"pad", pad}, {"value", n[2].values[0]}});
  });
  add("Concat", [](N n) { return n.Run("cat", All(n), {{"dim", n.Int("axis", 0)}}); });
  add("Tile", [](N n) {
    Values x = n[0];
    for (int64_t dim = 0; dim < Rank(x); ++dim)
      x = n.Run("cat", std::vector(n.Ints("", 1)[dim], x), {{"dim", dim}});
    return x;
  });
  add("Slice", Slice);
  add.operators["Split"] = [](N n) {
    const int64_t dim = n.Int("axis", 0);
    std::vector<Values> parts;
    for (int64_t start = 0; std::ssize(parts) < n.proto.output_size();
         start += parts.back().shape[dim]) {
      const int64_t size =
          n.Has(1) ? n.Ints("", 1)[parts.size()] : n[0].shape[dim] / n.proto.output_size();
      parts.push_back(
          n.Run("slice", {n[0]}, {{"dim", dim}, {"start", start}, {"end", start + size}}));
    }
    return parts;
  };
  add("GatherElements",
      [](N n) { return n.Run("gather", {n[0], Index(n)}, {{"dim", n.Int("axis", 0)}}); });
  add("Gather", [](N n) {
    const int64_t dim = n.Int("axis", 0);
    const Values picked =
        n.Run("index_select", {n[0], n.Run("flatten", {Index(n)})}, {{"dim", dim}});
    return n.Run("unflatten", {picked}, {{"dim", dim}, {"sizes", ShapeOf(n[1])}});
  });
}

}  // namespace

OnnxOperators MakeOnnxOperators() {
  Table table;
  for (const auto add : {AddElementwise, AddReductions, AddNetwork, AddShapes}) add(table);
  return table.operators;
}

}  // namespace opmux::test

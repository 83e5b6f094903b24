// ONNX's products and norms.
#include "server/models/onnx/operators.h"

namespace opmux::onnx {
namespace {

Results Gemm(Node& n) {
  const double alpha = n.Float("alpha", 1);
  const double beta = n.has(2) ? n.Float("beta", 1) : 0;
  if (n[1].rank() != 2) Fail("its second input is no matrix");
  const bool floats = kFloats.contains(n[0].dtype());
  if (floats && alpha == 1 && beta == 1 && n.Flag("transB") && !n.Flag("transA") &&
      n[2].shape() == Shape{n[1].dim(0)}) {
    return Op("linear", {n[0], n[1], n[2]});
  }
  const auto scaled = [&](const Value& x, double factor) {
    const Value wide = !floats && (alpha != 1 || (beta != 1 && beta != 0)) ? x.To(Dtype::kF64) : x;
    return factor == 1 ? wide : wide * factor;
  };
  const Value y = scaled(Matmul(n[0], n[1], n.Flag("transA"), n.Flag("transB")), alpha);
  return (beta == 0 ? y : y + scaled(n[2], beta)).To(n[0].dtype());
}

Results BatchNorm(Node& n) {
  if (n.Flag("training_mode") || n.outputs() > 1 || !n.Flag("spatial", true)) {
    Lack("BatchNormalization in training mode; call eval() on the module before exporting it");
  }
  const Value& x = n[0];
  const auto per_channel = [&](size_t input) {
    return n[input].To(x.dtype()).Along(x.rank() > 1 ? 1 : 0, x.rank());
  };
  const Value scale = n.FromWeights(
      [&] { return per_channel(1) / (per_channel(4) + n.Float("epsilon", 1e-5F))("sqrt"); });
  return x * scale + n.FromWeights([&] { return per_channel(2) - per_channel(3) * scale; });
}

// Normalises each group of channels in each image. The scale and the bias have an entry for each
// channel, or in opset 18 for each group.
Results GroupNorm(const Node& n, int64_t groups) {
  const Value& x = n[0];
  if (groups < 1 || x.dim(1) % groups != 0)
    Fail(x.dim(1), " channels do not form ", groups, " groups");
  const int64_t each = x.Span(1, x.rank());
  const Value normal = x.Reshape({x.dim(0), groups, each / groups})(
      "layer_norm", {{"eps", n.Float("epsilon", 1e-5F)}});
  const int64_t parts = n[1].elements();
  if (parts != x.dim(1) && parts != groups)
    Fail("its scale has ", parts, " elements for ", x.dim(1), " channels");
  return (normal.Reshape({x.dim(0), parts, each / std::max<int64_t>(parts, 1)}) * n[1].Along(1, 3) +
          n[2].Along(1, 3))
      .Reshape(x.shape());
}

// Over the axis and all later ones.
Value Normalize(const char* op, const Node& n) {
  const Value& x = n[0];
  const int axis = x.axis(n.Int("axis", -1));
  const Args eps = {{"eps", n.Float("epsilon", 1e-5F)}};
  const auto is_row = [&](const Value& each) {
    return !each || (each.shape() == Shape{x.dim(-1)} && each.dtype() == x.dtype());
  };
  if (axis + 1 == x.rank() && n.has(1) && std::all_of(n.inputs.begin() + 1, n.inputs.end(), is_row))
    return Op(op, n.inputs, eps);
  const Value normal =
      x.Widened().Reshape({x.Span(0, axis), x.Span(axis, x.rank())})(op, eps).Reshape(x.shape());
  const Value scaled = normal * n[1].To(normal.dtype());
  return (n.has(2) ? scaled + n[2].To(normal.dtype()) : scaled).To(n[1].dtype());
}

Results LayerNorm(Node& n) {
  Results results = Normalize("layer_norm", n);
  if (n.outputs() == 1) return results;
  if (n.Int("stash_type", 1) != 1) Lack("statistics in another type than float");
  Shape axes;
  for (int axis = n[0].axis(n.Int("axis", -1)); axis < n[0].rank(); ++axis) axes.push_back(axis);
  const Value x = n[0].Widened();
  const Value variance = x("var", {{"dim", axes}, {"keepdim", true}, {"correction", 0}});
  return {results[0], x("mean", {{"dim", axes}, {"keepdim", true}}).To(Dtype::kF32),
          (variance + n.Float("epsilon", 1e-5F))("rsqrt").To(Dtype::kF32)};
}

Results LpNormalization(Node& n) {
  const Value norm =
      n[0]("norm", {{"p", n.Int("p", 2)}, {"dim", n.Int("axis", -1)}, {"keepdim", true}});
  return Where(Op("eq", {norm, norm.Like(0)}), norm.Like(0), n[0] / norm);
}

Results MeanVarianceNormalization(Node& n) {
  const Arg axes = {"dim", n.Ints("axes", {0, 2, 3})};
  const Value spread = n[0]("std", {axes, {"keepdim", true}, {"correction", 0}});
  return (n[0] - n[0]("mean", {axes, {"keepdim", true}})) / (spread + n.Float("epsilon", 1e-9F));
}

Results Lrn(Node& n) {
  const Value& x = n[0];
  const int64_t size = n.Int("size");
  const Value squares = (x * x).Reshape({x.dim(0), x.dim(1), x.Span(2, x.rank())});
  const Value mean = squares("avg_pool", {{"kernel_size", Shape{size, 1}},
                                          {"stride", 1},
                                          {"padding", Shape{(size - 1) / 2, 0, size / 2, 0}}});
  const Value base = mean.Reshape(x.shape()) * n.Float("alpha", 1e-4F) + n.Float("bias", 1);
  return x / Op("pow", {base, x.Like(n.Float("beta", 0.75))});
}

}  // namespace

void AddNetwork(OperatorTable& table) {
  table.Add("MatMul", 2, "", [](Node& n) { return Matmul(n[0], n[1]); });
  table.AddInF32("Gemm", 3, "alpha beta transA transB", Gemm);
  table.AddInF32("BatchNormalization", 5, "epsilon momentum training_mode spatial", BatchNorm)
      .first_opset = 7;
  table.AddInF32("InstanceNormalization", 3, "epsilon",
                 [](Node& n) { return GroupNorm(n, n[0].dim(1)); });
  table.AddInF32("GroupNormalization", 3, "epsilon num_groups stash_type",
                 [](Node& n) { return GroupNorm(n, n.Int("num_groups")); });
  table.Add("LayerNormalization", 3, "axis epsilon stash_type", LayerNorm);
  table.Add("RMSNormalization", 2, "axis epsilon stash_type",
            [](Node& n) { return Normalize("rms_norm", n); });
  table.AddInF32("LpNormalization", 1, "axis p", LpNormalization);
  table.AddInF32("MeanVarianceNormalization", 1, "axes epsilon", MeanVarianceNormalization);
  table.AddInF32("LRN", 1, "alpha beta bias size", Lrn);
}

}  // namespace opmux::onnx

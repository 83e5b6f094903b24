// ONNX's operators that work along axes: reductions, searches, scans and softmax.
#include <cmath>

#include "server/models/onnx/operators.h"

namespace opmux::onnx {
namespace {

// Applies one of our reductions to the node's axes.
class Reduction {
 public:
  explicit Reduction(const Node& n)
      : axes_(n.List("axes", 1).value_or(Shape())),
        keep_(n.Flag("keepdims", true)),
        over_none_(axes_.empty() && n.Flag("noop_with_empty_axes")) {}

  Value operator()(const char* op, const Value& x) const {
    if (over_none_) return x;
    if (axes_.empty()) return x(op, {{"keepdim", keep_}});
    return x(op, {{"dim", axes_}, {"keepdim", keep_}});
  }

  // Over no elements, ONNX gives `identity`.
  Value Extreme(const char* op, const Value& x, double identity) const {
    if (x.elements() > 0) return (*this)(op, x);
    const bool to_bool = x.dtype() == Dtype::kBool;
    return x.emitter()
        .Scalar(to_bool ? identity > 0 : identity, x.dtype())
        .Expand((*this)("sum", x).shape());
  }

 private:
  Shape axes_;
  bool keep_;
  bool over_none_;
};

Value AsFloat(const Value& x) { return kFloats.contains(x.dtype()) ? x : x.To(Dtype::kF64); }

Results Search(const char* op, const Node& n) {
  const int axis = n[0].axis(n.Int("axis", 0));
  const Args attrs = {{"dim", axis}, {"keepdim", n.Flag("keepdims", true)}};
  if (!n.Flag("select_last_index")) return n[0](op, attrs);
  return static_cast<double>(n[0].dim(axis) - 1) - n[0]("flip", {{"dims", axis}})(op, attrs);
}

// Before opset 13, the axis and all later ones count as one.
Results AlongAxis(const Node& n, absl::FunctionRef<Value(const Value&, int)> apply) {
  const Value& x = n[0];
  const int axis = x.axis(n.Int("axis", n.opset() < 13 ? 1 : -1));
  if (n.opset() >= 13 || axis + 1 == x.rank()) return apply(x, axis);
  return apply(x.Reshape({x.Span(0, axis), x.Span(axis, x.rank())}), 1).Reshape(x.shape());
}

Value Hardmax(const Value& x, int axis) {
  if (x.elements() == 0) return x;
  const Value places = x.emitter().Arange(x.dim(axis)).Along(axis, x.rank());
  return Op("eq", {places, x("argmax", {{"dim", axis}, {"keepdim", true}})}).To(x.dtype());
}

Results Accumulate(const char* op, double identity, const Node& n) {
  const int axis = n[0].axis(n[1].ReadInt());
  const auto turned = [&](const Value& x) {
    return n.Flag("reverse") ? x("flip", {{"dims", axis}}) : x;
  };
  Value x = turned(n[0]);
  if (n.Flag("exclusive") && x.dim(axis) > 0) {
    Shape pad(2 * static_cast<size_t>(x.rank() - axis), 0);
    pad.rbegin()[1] = 1;
    pad.back() = -1;
    x = x("pad", {{"pad", pad}, {"value", identity}});
  }
  return turned(x(op, {{"dim", axis}})).To(n[0].dtype());
}

Results TopK(Node& n) {
  const std::vector<Value> both = n.Apply("topk", {n[0]},
                                          {{"k", n.has(1) ? n[1].ReadInt() : n.Int("k")},
                                           {"dim", n[0].axis(n.Int("axis", -1))},
                                           {"largest", n.Flag("largest", true)}});
  return {both[0], both[1]};
}

}  // namespace

void AddReductions(OperatorTable& table) {
  using R = const Reduction&;
  using X = const Value&;
  const auto add = [&table](const char* type, Value (*lower)(R, X)) {
    table.AddInF32(type, 2, "axes keepdims noop_with_empty_axes",
                   [lower](Node& n) { return lower(Reduction(n), n[0]).To(n[0].dtype()); });
  };
  add("ReduceSum", [](R reduce, X x) { return reduce("sum", x); });
  add("ReduceProd", [](R reduce, X x) { return reduce("prod", x); });
  add("ReduceMean", [](R reduce, X x) { return reduce("mean", AsFloat(x)); });
  add("ReduceMax", [](R reduce, X x) { return reduce.Extreme("amax", x, -INFINITY); });
  add("ReduceMin", [](R reduce, X x) { return reduce.Extreme("amin", x, INFINITY); });
  add("ReduceL1", [](R reduce, X x) { return reduce("sum", x("abs")); });
  add("ReduceL2", [](R reduce, X x) { return reduce("norm", AsFloat(x)("abs")); });
  add("ReduceSumSquare", [](R reduce, X x) { return reduce("sum", x * x); });
  add("ReduceLogSum", [](R reduce, X x) { return reduce("sum", AsFloat(x))("log"); });
  add("ReduceLogSumExp", [](R reduce, X x) { return reduce("logsumexp", AsFloat(x)); });

  table.Add("ArgMax", 1, "axis keepdims select_last_index",
            [](Node& n) { return Search("argmax", n); });
  table.Add("ArgMin", 1, "axis keepdims select_last_index",
            [](Node& n) { return Search("argmin", n); });
  table.Add("Softmax", 1, "axis", [](Node& n) {
    return AlongAxis(n, [](X x, int axis) { return x("softmax", {{"dim", axis}}); });
  });
  table.AddInF32("LogSoftmax", 1, "axis", [](Node& n) { return AlongAxis(n, LogSoftmax); });
  table.Add("Hardmax", 1, "axis", [](Node& n) { return AlongAxis(n, Hardmax); });
  table.Add("CumSum", 2, "exclusive reverse", [](Node& n) { return Accumulate("cumsum", 0, n); });
  table.Add("CumProd", 2, "exclusive reverse", [](Node& n) { return Accumulate("cumprod", 1, n); });
  table.Add("TopK", 2, "axis largest sorted k", TopK);
}

}  // namespace opmux::onnx

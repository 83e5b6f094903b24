// ONNX's operators that pick or put elements by an index tensor. ONNX counts a negative index from
// the end, which our ops refuse.
#include "server/models/onnx/operators.h"

namespace opmux::onnx {
namespace {

Value Scatter(const Node& n, const Value& x, const Value& index, const Value& src, int axis) {
  const absl::string_view given = n.Choice("reduction", {"none", "add", "mul", "max", "min"});
  const char* reduce = given == "none"  ? "replace"
                       : given == "add" ? "sum"
                       : given == "mul" ? "prod"
                       : given == "max" ? "amax"
                                        : "amin";
  return Op("scatter", {x, index, src}, {{"dim", axis}, {"reduce", reduce}});
}

Results ScatterElements(Node& n) {
  const int axis = n[0].axis(n.Int("axis", 0));
  return Scatter(n, n[0], FromStart(n[1], n[0].dim(axis)), n[2], axis);
}

// Makes one index of each tuple in the last axis of `tuples`, into x's axes from `first` on. If any
// of a tuple's indices is out of range, so is the result.
Value JoinIndices(const Value& x, const Value& tuples, int first) {
  Value joined = tuples.emitter().Scalar(0, Dtype::kI64);
  for (int64_t i = 0; i < tuples.dim(-1); ++i) {
    const auto size = static_cast<double>(x.dim(first + i));
    const Value index = FromStart(tuples.At(-1, i), x.dim(first + i));
    joined = Where((joined >= 0) & (index >= 0) & (index < size), joined * size + index,
                   joined.Like(-1));
  }
  return joined.Expand({tuples.shape().begin(), tuples.shape().end() - 1});
}

Results GatherNd(Node& n) {
  const Value& x = n[0];
  const int shared = n[1].axis(n.Int("batch_dims", 0));
  const Value index = JoinIndices(x, n[1], shared);
  const int end = shared + static_cast<int>(n[1].dim(-1));
  if (end > x.rank() ||
      !std::equal(x.shape().begin(), x.shape().begin() + shared, index.shape().begin())) {
    Fail("the batch axes of ", ToString(x.shape()), " and ", ToString(n[1].shape()), " differ");
  }
  const int64_t batches = x.Span(0, shared);
  const int64_t size = x.Span(shared, end);
  Value rows = index.Reshape({batches, index.Span(shared, index.rank())});
  rows = Where(rows < 0, rows, rows + n.Arange(batches).Along(0, 2) * static_cast<double>(size));
  Shape shape = index.shape();
  shape.insert(shape.end(), x.shape().begin() + end, x.shape().end());
  return Take(x.Reshape({batches * size, x.Span(end, x.rank())}), 0, rows).Reshape(shape);
}

Results ScatterNd(Node& n) {
  const Value& x = n[0];
  const Value index = JoinIndices(x, n[1], 0);
  const int end = static_cast<int>(n[1].dim(-1));
  const int64_t width = x.Span(end, x.rank());
  return Scatter(n, x.Reshape({x.Span(0, end), width}), index.Reshape({index.elements(), 1}),
                 n[2].Reshape({index.elements(), width}), 0)
      .Reshape(x.shape());
}

Results OneHot(Node& n) {
  const int64_t depth = n[1].ReadInt();
  const Value indices = FromStart(n[0].To(Dtype::kI64), depth).Unsqueeze(n.Int("axis", -1));
  const Value classes = n.Arange(depth).Along(indices.axis(n.Int("axis", -1)), indices.rank());
  return Where(Op("eq", {indices, classes}), n[2].At(0, 1), n[2].At(0, 0));
}

Results ReverseSequence(Node& n) {
  const Value& x = n[0];
  const int time = x.axis(n.Int("time_axis", 0));
  const Value steps = n.Arange(x.dim(time)).Along(time, x.rank());
  const Value lengths = n[1].To(Dtype::kI64).Along(x.axis(n.Int("batch_axis", 1)), x.rank());
  const Value index = Where(steps < lengths, lengths - 1 - steps, steps);
  return Op("gather", {x, index.Expand(x.shape())}, {{"dim", time}});
}

Results TensorScatter(Node& n) {
  const Value& cache = n[0];
  const int axis = cache.axis(n.Int("axis", -2));
  Value index = n.Arange(n[1].dim(axis)).Along(axis, cache.rank());
  if (n.has(2)) index = index + n[2].To(Dtype::kI64).Along(0, cache.rank());
  if (n.Choice("mode", {"linear", "circular"}) == "circular") {
    index = Op("remainder", {index, n.Integers({cache.dim(axis)})});
  }
  return Scatter(n, cache, index, n[1], axis);
}

// The negative log likelihood of the node's targets, its input 1, with the weights in input 2.
Value Likelihood(Node& n, const Value& log_probabilities) {
  const Value targets = n[1].To(Dtype::kI64);
  const Value counts =
      n.Find("ignore_index") == nullptr
          ? n.Scalar(1, Dtype::kBool).Expand(targets.shape())
          : Op("ne", {targets, targets.Like(static_cast<double>(n.Int("ignore_index")))});
  const Value classes = Where(counts, targets, targets.Like(0));
  const Value picked = Op("gather", {log_probabilities, classes.Unsqueeze(1)}, {{"dim", 1}})
                           .Reshape(targets.shape());
  const Value weights =
      Where(counts, n.has(2) ? Take(n[2], 0, classes) : picked.Like(1), picked.Like(0));
  Value losses = Where(counts, picked("neg") * weights, picked.Like(0));
  const absl::string_view reduction = n.Choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  return reduction == "sum" ? losses("sum") : losses("sum") / weights("sum");
}

}  // namespace

void AddIndexing(OperatorTable& table) {
  table.Add("Gather", 2, "axis", [](Node& n) {
    const int axis = n[0].axis(n.Int("axis", 0));
    return Take(n[0], axis, FromStart(n[1], n[0].dim(axis)));
  });
  table.Add("GatherElements", 2, "axis", [](Node& n) {
    const int axis = n[0].axis(n.Int("axis", 0));
    return Op("gather", {n[0], FromStart(n[1], n[0].dim(axis))}, {{"dim", axis}});
  });
  table.Add("GatherND", 2, "batch_dims", GatherNd);
  table.Add("Scatter", 3, "axis", ScatterElements);
  table.Add("ScatterElements", 3, "axis reduction", ScatterElements);
  table.Add("ScatterND", 3, "reduction", ScatterNd);
  table.Add("TensorScatter", 3, "axis mode", TensorScatter);
  table.Add("OneHot", 3, "axis", OneHot).first_opset = 11;
  table.Add("ReverseSequence", 2, "batch_axis time_axis", ReverseSequence);
  table.AddInF32("NegativeLogLikelihoodLoss", 3, "ignore_index reduction",
                 [](Node& n) { return Likelihood(n, n[0]); });
  table.AddInF32("SoftmaxCrossEntropyLoss", 3, "ignore_index reduction", [](Node& n) {
    const Value log_probabilities = LogSoftmax(n[0], n[0].axis(1));
    return Results{Likelihood(n, log_probabilities), log_probabilities};
  });
}

}  // namespace opmux::onnx

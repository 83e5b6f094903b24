#include "server/graph/passes/hoist_elementwise.h"

#include "server/graph/passes/rewriter.h"

namespace opmux {
namespace {

// The node's other operands must be scalars, or, if only views are passed, have its result's shape.
int HoistAlong(Rewriter& rewriter, const Graph::Node& node, int operand) {
  constexpr size_t kMostMoves = 8;
  const Shape shape = rewriter.ShapeOf(node.outputs[0]);
  absl::InlinedVector<const Graph::Node*, kMostMoves> moves;
  bool permuted = false;
  int root = operand;
  const Graph::Node* producer = nullptr;
  while (rewriter.HasOneReader(root) && (producer = rewriter.Producer(root)) != nullptr &&
         moves.size() < kMostMoves) {
    if (producer->def().kind != OpKind::kView && !Rewriter::Is(*producer, "permute")) break;
    permuted |= producer->def().kind != OpKind::kView;
    moves.push_back(producer);
    root = producer->inputs[0];
  }
  const auto follows = [&](int id) {
    return id == operand || rewriter.RankOf(id) == 0 ||
           (!permuted && rewriter.ShapeOf(id) == shape);
  };
  if (moves.empty() || rewriter.ShapeOf(operand) != shape ||
      !std::ranges::all_of(node.inputs, follows))
    return kNone;
  producer = rewriter.Producer(root);
  const bool joins = producer != nullptr && rewriter.HasOneReader(root) &&
                     (producer->def().kind == OpKind::kElementwise ||
                      producer->def().complexity == Complexity::kAdvanced);
  if (!joins && !permuted) return kNone;
  Ids inputs = node.inputs;
  for (int& id : inputs) {
    if (id == operand) {
      id = root;
    } else if (rewriter.RankOf(id) > 0) {
      id = rewriter.Reshape(id, rewriter.ShapeOf(root));
    }
  }
  int result = rewriter.Repeat(node, inputs);
  for (size_t i = moves.size(); i-- > 0;) result = rewriter.Repeat(*moves[i], {result});
  return result;
}

}  // namespace

void HoistElementwise(Graph& graph) {
  Rewriter rewriter(graph);
  rewriter.Run([&](const Graph::Node& node) {
    if (node.def().kind != OpKind::kElementwise || !Rewriter::Is(node, node.def().name))
      return kNone;
    for (const int operand : node.inputs) {
      if (const int result = HoistAlong(rewriter, node, operand); result != kNone) return result;
    }
    return kNone;
  });
}

}  // namespace opmux

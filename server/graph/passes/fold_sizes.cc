#include "server/graph/passes/fold_sizes.h"

#include "server/graph/passes/remove_unused.h"
#include "server/graph/passes/rewriter.h"

namespace opmux {
namespace {

bool RoundsAlikeEverywhere(const Graph::Node& node) {
  constexpr std::array kExact = {"add",  "sub",  "mul",   "div",
                                 "sqrt", "cast", "where", "index_select"};
  if (!Rewriter::Is(node, node.def().name)) return false;
  return node.def().category == "shape" || std::ranges::count(kExact, node.def().name) > 0 ||
         (node.def().kind == OpKind::kElementwise && !kFloats.contains(node.dtype));
}

}  // namespace

absl::Status FoldSizes(Graph& graph, Evaluator& evaluator) {
  constexpr int64_t kLargestValue = 4096;  // In bytes, as is the next.
  constexpr int64_t kMostInAll = 1 << 20;
  int64_t folded = 0;
  Rewriter(graph).Run([&](const Graph::Node& node) {
    const int64_t bytes = graph.values[node.outputs[0]].type.bytes();
    const auto known = [&](int id) { return graph.values[id].constant != nullptr; };
    if (bytes > kLargestValue || folded + bytes > kMostInAll ||
        !std::ranges::all_of(node.inputs, known) || !RoundsAlikeEverywhere(node)) {
      return kNone;
    }
    Evaluator::Tensors inputs;
    for (const int id : node.inputs) inputs.push_back(graph.values[id].constant->host());
    absl::StatusOr<Evaluator::Tensors> outputs = evaluator.Run(graph, node, inputs);
    if (!outputs.ok()) return kNone;  // It then fails as it runs.
    folded += bytes;
    return graph.AddLiteral(std::move(outputs->front()), nullptr);
  });
  if (folded > 0) RemoveUnused(graph);
  return absl::OkStatus();
}

}  // namespace opmux

#include "server/graph/passes/remove_unused.h"

#include <algorithm>

namespace opmux {

void RemoveUnused(Graph& graph) {
  absl::InlinedVector<bool, 16> needed(graph.values.size());
  for (const Graph::Output& output : graph.outputs) needed[output.value] |= output.fault == kNone;
  Ids kept;
  for (int index = static_cast<int>(graph.nodes.size()); index-- > 0;) {
    const Graph::Node& node = graph.nodes[index];
    if (std::ranges::none_of(node.outputs, [&](int id) { return needed[id]; })) continue;
    for (const int id : node.inputs) needed[id] = true;
    kept.push_back(index);
  }
  std::ranges::reverse(kept);
  graph.KeepNodes(kept);
}

}  // namespace opmux

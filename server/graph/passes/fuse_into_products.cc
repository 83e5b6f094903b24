#include "server/graph/passes/fuse_into_products.h"

namespace opmux {
namespace {

// A narrower dtype is computed in f32 and rounded, so its tile is not the product's result.
bool IsProduct(const Graph::Node& node) {
  const std::string& name = node.def().name;
  return (name == "matmul" || name == "linear" ||
          (name == "convolution" && node.attrs().Bool("channels_last"))) &&
         (node.dtype == Dtype::kF32 || node.dtype == Dtype::kF64);
}

// The first and the last node that read a value. An output is read beyond the last node.
struct Readers {
  int first = kNone;
  int last = kNone;
};

std::vector<Readers> FindReaders(const Graph& graph) {
  std::vector<Readers> readers(graph.values.size());
  const auto note = [&](int id, int node) {
    if (readers[id].first == kNone) readers[id].first = node;
    readers[id].last = node;
  };
  const int nodes = static_cast<int>(graph.nodes.size());
  for (int node = 0; node < nodes; ++node) {
    for (const int id : graph.nodes[node].inputs) note(id, node);
  }
  for (const Graph::Output& output : graph.outputs) note(output.value, nodes);
  return readers;
}

// The product that the cluster of nodes from `first` to `end` can be applied to, or kNone.
int ProductFor(const Graph& graph, absl::Span<const Readers> readers, int first, int end) {
  const TensorType& result = graph.values[graph.nodes[end - 1].outputs[0]].type;
  int product = kNone;
  for (int index = first; index < end; ++index) {
    const Graph::Node& node = graph.nodes[index];
    if (node.def().kind != OpKind::kElementwise ||
        node.def().fallible_dtypes.contains(node.dtype) ||
        (index + 1 < end && readers[node.outputs[0]].last >= end)) {
      return kNone;
    }
    for (const int id : node.inputs) {
      const Graph::Value& value = graph.values[id];
      if (value.producer != kNone && IsProduct(graph.nodes[value.producer]) &&
          value.type == result && readers[id].first >= first && readers[id].last < end) {
        product = std::max(product, value.producer);
      }
    }
  }
  return product;
}

}  // namespace

void FuseIntoProducts(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, IsProduct)) return;
  const int nodes = static_cast<int>(graph.nodes.size());
  const std::vector<Readers> readers = FindReaders(graph);
  std::vector<int> product_before(nodes, kNone);
  std::vector<bool> moves(nodes);
  for (int first = 0, end = 0; first < nodes; first = end) {
    for (++end; end < nodes && graph.nodes[end].fused;) ++end;
    product_before[first] = ProductFor(graph, readers, first, end);
    if (product_before[first] != kNone) moves[product_before[first]] = true;
  }
  std::vector<int> order;
  std::vector<bool> fused;
  for (int node = 0; node < nodes; ++node) {
    if (product_before[node] != kNone) {
      order.push_back(product_before[node]);
      fused.push_back(false);
    }
    if (moves[node]) continue;
    order.push_back(node);
    fused.push_back(graph.nodes[node].fused || product_before[node] != kNone);
  }
  graph.KeepNodes(order);
  for (int node = 0; node < nodes; ++node) graph.nodes[node].fused = fused[node];
}

}  // namespace opmux

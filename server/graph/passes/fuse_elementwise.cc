#include "server/graph/passes/fuse_elementwise.h"

#include <algorithm>
#include <limits>

#include "kernels/core/program.h"

namespace opmux {
namespace {

using Cluster = Ids;  // Nodes, in rising order.
using Clusters = absl::InlinedVector<Cluster, 2>;

// Each node gets a stage, which rises along every edge that cannot be fused. Nodes are fused only
// within a stage, so no path leaves a cluster and comes back to it.
class Fuser {
 public:
  explicit Fuser(const Graph& graph) : graph_(graph), state_(graph.nodes.size()) {}

  Clusters Run() && {
    for (int node = 0; node < std::ssize(state_); ++node) {
      state_[node].root = node;
      ForEachEdge(node, [&](int from, bool fusable) {
        state_[node].stage = std::max(state_[node].stage, state_[from].stage + (fusable ? 0 : 1));
      });
    }
    for (int node = static_cast<int>(state_.size()); node-- > 0;) MoveToReaders(node);
    for (int node = 0; node < std::ssize(state_); ++node) {
      ForEachEdge(node, [&](int from, bool fusable) {
        if (fusable && state_[from].stage == state_[node].stage) {
          state_[Root(node)].root = Root(from);
        }
      });
    }
    for (int node = 0; node < std::ssize(state_); ++node) Assign(node);
    return InOrder();
  }

 private:
  static constexpr int kNever = std::numeric_limits<int>::max();

  struct State {
    int stage = 0;
    int latest = kNever;  // The last stage that its readers allow.
    int wanted = kNever;  // The first stage that has a reader to fuse with.
    int root = 0;         // Union-find.
    int cluster = kNone;
    int open_cluster = kNone;  // For a root, the cluster that its nodes are now joining.
    size_t open_inputs = 0;
  };

  static bool Fusable(const Graph::Node& node) {
    return node.def().kind == OpKind::kElementwise &&
           !node.def().fallible_dtypes.contains(node.dtype);
  }

  // Calls visit(producer, fusable) for each input that a node makes.
  template <class Visit>
  void ForEachEdge(int index, Visit visit) const {
    const Graph::Node& node = graph_.nodes[index];
    for (const int id : node.inputs) {
      const Graph::Value& value = graph_.values[id];
      if (value.producer == kNone) continue;
      const Graph::Node& from = graph_.nodes[value.producer];
      visit(value.producer, Fusable(node) && Fusable(from) &&
                                value.type.shape == graph_.values[node.outputs[0]].type.shape);
    }
  }

  // In exp(x) + matmul(a, b), exp could run first, but does better to wait for the add.
  void MoveToReaders(int node) {
    State& state = state_[node];
    if (state.wanted != kNever && state.wanted == state.latest) state.stage = state.wanted;
    ForEachEdge(node, [&](int from, bool fusable) {
      state_[from].latest = std::min(state_[from].latest, state.stage - (fusable ? 0 : 1));
      if (fusable) state_[from].wanted = std::min(state_[from].wanted, state.stage);
    });
  }

  int Root(int node) {
    while (state_[node].root != node) node = state_[node].root = state_[state_[node].root].root;
    return node;
  }

  // A connected set that is too large for one Program is cut in the order of the request.
  void Assign(int node) {
    State& root = state_[Root(node)];
    size_t inputs = OperandCount(graph_.nodes[node]);
    ForEachEdge(node, [&](int from, bool) {
      if (state_[from].cluster == root.open_cluster) --inputs;
    });
    if (root.open_cluster == kNone || root.open_inputs + inputs > Program::kMaxInputs ||
        clusters_[root.open_cluster].size() == Program::kMaxInstructions) {
      root.open_cluster = static_cast<int>(clusters_.size());
      root.open_inputs = 0;
      inputs = OperandCount(graph_.nodes[node]);
      clusters_.emplace_back();
    }
    root.open_inputs += inputs;
    state_[node].cluster = root.open_cluster;
    clusters_[root.open_cluster].push_back(node);
  }

  // Puts each cluster where its last op stands, but after the clusters that it reads.
  Clusters InOrder() {
    Clusters ordered;
    ordered.reserve(clusters_.size());
    absl::InlinedVector<int, 8> stack;
    const auto placed = [this](int cluster) { return clusters_[cluster].empty(); };
    for (int last = 0; last < std::ssize(state_); ++last) {
      const int start = state_[last].cluster;
      if (start != kNone && !placed(start) && clusters_[start].back() == last) {
        stack.push_back(start);
      }
      while (!stack.empty()) {
        const int cluster = stack.back();
        for (const int node : clusters_[cluster]) {
          ForEachEdge(node, [&](int from, bool) {
            const int other = state_[from].cluster;
            if (other != cluster && !placed(other)) stack.push_back(other);
          });
        }
        if (stack.back() != cluster) continue;
        stack.pop_back();
        if (!placed(cluster)) ordered.push_back(std::exchange(clusters_[cluster], {}));
      }
    }
    return ordered;
  }

  const Graph& graph_;
  absl::InlinedVector<State, 8> state_;
  Clusters clusters_;
};

}  // namespace

void FuseElementwise(Graph& graph) {
  const Clusters clusters = Fuser(graph).Run();
  Ids order;
  order.reserve(graph.nodes.size());
  for (const Cluster& cluster : clusters) order.insert(order.end(), cluster.begin(), cluster.end());
  graph.KeepNodes(order);
  for (auto node = graph.nodes.begin(); const Cluster& cluster : clusters) {
    for (size_t i = 0; i < cluster.size(); ++i) (node++)->fused = i > 0;
  }
}

}  // namespace opmux

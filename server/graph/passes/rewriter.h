// What the passes on models share: it goes through a graph's nodes in order, and lets a rule put
// new nodes in the place of each. A node that was replaced stays until RemoveUnused.
#pragma once

#include <deque>

#include "server/graph/graph.h"

namespace opmux {

class Rewriter {
 public:
  // Gives a value of the same type that replaces the node's output, or kNone.
  using Rule = absl::FunctionRef<int(const Graph::Node&)>;
  using AttrList = std::vector<RawAttr>;

  explicit Rewriter(Graph& graph) : graph_(graph) {}

  // The rule sees only nodes of models that have one output, which is not empty.
  void Run(Rule rule);

  // The rest is for a rule. Nodes stay where they are while it runs, but values do not.
  const Graph& graph() const { return graph_; }
  Shape ShapeOf(int id) const { return graph_.values[id].type.shape; }
  int RankOf(int id) const { return static_cast<int>(graph_.values[id].type.shape.size()); }
  bool HasOneReader(int id) const { return id < std::ssize(readers_) && readers_[id] == 1; }

  // The node that makes a value, if it is in the same model and bound to the same device. With a
  // name, only if it is that built-in op too.
  const Graph::Node* Producer(int id) const;
  const Graph::Node* Producer(int id, absl::string_view op) const;

  // False too if a plugin has a kernel for it, since that may compute something else.
  static bool Is(const Graph::Node& node, absl::string_view op);
  bool IsBuiltIn(absl::string_view op) const;

  // A constant of one element, which does not become more with more rows.
  std::optional<double> ScalarOf(int id) const;

  // Each adds a node, and gives its output. That is kNone if an input is, or if the op refuses
  // them.
  int Add(absl::string_view op, const Ids& inputs, const AttrList& attrs = {});
  int Repeat(const Graph::Node& like, const Ids& inputs, const AttrList& changes = {});

  // These add no node if that would change nothing, and only a view if no element moves.
  int Reshape(int id, const Shape& shape);
  int Permute(int id, const Shape& order);

  static RawAttr Ints(const char* name, ShapeView numbers) {
    return {name, std::vector<double>(numbers.begin(), numbers.end())};
  }

 private:
  int Apply(const RegisteredOp& op, const Ids& inputs, const AttrList& attrs);

  Graph& graph_;
  std::deque<Graph::Node> nodes_;
  const Graph::Node* current_ = nullptr;
  std::vector<int> readers_;  // By value. A node that was replaced still counts.
};

}  // namespace opmux

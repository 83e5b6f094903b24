// Turns the nodes of a FlatGraph into our ops, once the inputs' types are known. So each operator
// sees concrete shapes, and can read the elements of small tensors, such as a Reshape's shape.
#pragma once

#include "server/graph/expander.h"
#include "server/models/onnx/flat_graph.h"
#include "server/models/onnx/value.h"

namespace opmux::onnx {

// It holds on to the registry's built-in ops.
std::shared_ptr<const ModelBody> MakeBody(FlatGraph graph, const RegistrySnapshot& registry);

// What an operator's function sees of its node.
class Node : public Emitter {
 public:
  Node(Emitter emitter, const FlatNode& flat) : Emitter(std::move(emitter)), flat_(flat) {}
  Node(const Node&) = delete;  // Its values point to it.
  Node& operator=(const Node&) = delete;

  int64_t opset() const { return flat_.opset; }

  bool has(size_t input) const { return input < inputs.size() && inputs[input]; }
  const Value& operator[](size_t input) const;  // Fails if it is left out.

  size_t outputs() const { return flat_.outputs.size(); }
  bool wants(size_t output) const { return output < outputs() && flat_.outputs[output] != kNone; }

  // Integers are clamped to kMaxElements either way, so that sums of them cannot overflow.
  const Attribute* Find(absl::string_view name) const;
  int64_t Int(absl::string_view name, std::optional<int64_t> absent = std::nullopt) const;
  bool Flag(absl::string_view name, bool absent = false) const { return Int(name, absent) != 0; }
  double Float(absl::string_view name, double absent) const;
  Shape Ints(absl::string_view name, Shape absent = {}) const;

  // One of `choices`; the first if it is absent.
  absl::string_view Choice(absl::string_view name,
                           std::initializer_list<absl::string_view> choices) const;

  // A list that older opsets have as an attribute, and newer ones as that input.
  std::optional<Shape> List(absl::string_view name, size_t input) const;

  std::vector<Value> inputs;  // One that is left out is false.

 private:
  const FlatNode& flat_;
};

}  // namespace opmux::onnx

#include "server/models/onnx/lowering.h"

#include "absl/strings/str_join.h"
#include "server/models/onnx/operators.h"

namespace opmux::onnx {
namespace {

// One expansion of a model. A node that fails gives its outputs the fault, and the rest goes on.
class BlockLowerer {
 public:
  BlockLowerer(Expander& expander, const BuiltIns& built_ins, const Graph::Node& like, int count)
      : values(count, kNone), expander_(expander), built_ins_(built_ins), like_(like) {}

  Ids Lower(const Block& block) {
    for (const FlatNode& node : block.nodes) {
      Graph::Node like = like_;
      like.site.label = &node.label;
      like.fixed = node.fixed;
      Ids results;
      const auto fail = [&](const absl::Status& status) {
        results = expander_.Failed(like.site, status, node.outputs.size());
      };
      try {
        results = LowerNode(node, like);
      } catch (const Refusal& refusal) {
        fail(refusal.status);
      } catch (const Faulted& faulted) {
        results = expander_.Failed(faulted.fault, node.outputs.size());
      } catch (const std::out_of_range&) {
        fail(Invalid("one of its lists does not fit the rank of its input"));
      }
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i] != kNone) values[node.outputs[i]] = results[i];
      }
    }
    Ids outputs;
    for (const int output : block.outputs) outputs.push_back(values[output]);
    return outputs;
  }

  std::vector<int> values;  // The graph's value for each of the model's.

 private:
  Ids LowerNode(const FlatNode& flat, const Graph::Node& like) {
    for (const int input : flat.inputs) {
      const int fault = input == kNone ? kNone : expander_.graph().values[values[input]].fault;
      if (fault != kNone) return expander_.Failed(fault, flat.outputs.size());
    }
    Node node({expander_, built_ins_, like}, flat);
    for (const int input : flat.inputs) {
      node.inputs.push_back(input == kNone ? Value() : node.Wrap(values[input]));
    }
    Ids ids = flat.op == nullptr ? Lower(flat.branches[node[0].ReadInt() != 0 ? 0 : 1])
                                 : Apply(*flat.op, node);
    ids.resize(flat.outputs.size(), kNone);
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] == kNone && node.wants(i)) Lack("its output ", i);
    }
    return ids;
  }

  static Ids Apply(const Operator& op, Node& node) {
    const Dtype dtype = node.has(0) ? node[0].dtype() : Dtype::kF32;
    const bool widens = op.in_f32 && kHalves.contains(dtype);
    for (Value& input : node.inputs) {
      if (widens && input) input = input.Widened();
    }
    Ids ids;
    for (const Value& result : op.lower(node)) {
      const bool narrows = widens && result && result.dtype() == Dtype::kF32;
      ids.push_back(narrows ? result.To(dtype).id() : result.id());
    }
    return ids;
  }

  Expander& expander_;
  const BuiltIns& built_ins_;
  const Graph::Node& like_;
};

class OnnxBody final : public ModelBody {
 public:
  OnnxBody(FlatGraph graph, const RegistrySnapshot& registry) : graph_(std::move(graph)) {
    for (const RegisteredOp* op : registry.List()) {
      if (op->composite == nullptr) built_ins_.try_emplace(op->def->name, op->shared_from_this());
    }
  }

  Ids Expand(Expander& expander, const Graph::Node& like,
             absl::Span<const int> values) const override {
    BlockLowerer lowerer(expander, built_ins_, like, graph_.values);
    for (size_t i = 0; i < values.size(); ++i) lowerer.values[graph_.operands[i]] = values[i];
    return lowerer.Lower(graph_.main);
  }

 private:
  FlatGraph graph_;
  BuiltIns built_ins_;  // The lowest version of each, whatever plugins have added.
};

}  // namespace

std::shared_ptr<const ModelBody> MakeBody(FlatGraph graph, const RegistrySnapshot& registry) {
  return std::make_shared<OnnxBody>(std::move(graph), registry);
}

const OperatorTable& AllOperators() {
  static const OperatorTable& table = *[] {
    auto* all = new OperatorTable;
    for (const auto add : {AddElementwise, AddReductions, AddLayout, AddIndexing, AddEinsum,
                           AddNetwork, AddWindows, AddSequences, AddResampling}) {
      add(*all);
    }
    return all;
  }();
  return table;
}

const Value& Node::operator[](size_t input) const {
  if (!has(input)) Fail("it needs its input ", input);
  return inputs[input];
}

const Attribute* Node::Find(absl::string_view name) const {
  for (const auto& [own, attribute] : flat_.attributes) {
    if (own == name) return attribute.get();
  }
  return nullptr;
}

int64_t Node::Int(absl::string_view name, std::optional<int64_t> absent) const {
  if (const Attribute* found = Find(name)) return Bounded(found->i);
  if (!absent) Fail("it needs the attribute ", name);
  return *absent;
}

double Node::Float(absl::string_view name, double absent) const {
  const Attribute* found = Find(name);
  return found == nullptr ? absent : found->f;
}

Shape Node::Ints(absl::string_view name, Shape absent) const {
  const Attribute* found = Find(name);
  if (found == nullptr) return absent;
  Shape numbers;
  for (const int64_t number : found->ints) numbers.push_back(Bounded(number));
  return numbers;
}

absl::string_view Node::Choice(absl::string_view name,
                               std::initializer_list<absl::string_view> choices) const {
  const Attribute* found = Find(name);
  if (found == nullptr) return *choices.begin();
  if (std::ranges::count(choices, found->s) == 0) Lack(name, " ", QuoteBytes(found->s));
  return found->s;
}

std::optional<Shape> Node::List(absl::string_view name, size_t input) const {
  if (has(input)) return inputs[input].ReadInts();
  return Find(name) == nullptr ? std::nullopt : std::optional(Ints(name));
}

}  // namespace opmux::onnx

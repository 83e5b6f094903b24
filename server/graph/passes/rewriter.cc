#include "server/graph/passes/rewriter.h"

#include <algorithm>
#include <numeric>

#include "kernels/core/element.h"

namespace opmux {
namespace {

bool IsPlain(const RegisteredOp& op) {
  return op.def->version == Version() && !op.has_plugin_kernels();
}

RawAttr RawOf(const AttrDef& def, const AttrValue& value) {
  return std::visit(
      [&]<class T>(const T& each) -> RawAttr {
        if constexpr (std::is_same_v<T, int64_t>) {
          return {def.name, static_cast<double>(each)};
        } else if constexpr (std::is_same_v<T, Dtype>) {
          return {def.name, std::string(Name(each))};
        } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
          return {def.name, std::vector<double>(each.begin(), each.end())};
        } else {
          return {def.name, each};
        }
      },
      value);
}

}  // namespace

void Rewriter::Run(Rule rule) {
  if (!graph_.has_models) return;
  readers_.assign(graph_.values.size(), 0);
  for (const Graph::Node& node : graph_.nodes) {
    for (const int id : node.inputs) ++readers_[id];
  }
  for (const Graph::Output& output : graph_.outputs) ++readers_[output.value];
  std::vector<int> successors(graph_.values.size());
  std::iota(successors.begin(), successors.end(), 0);
  for (Graph::Node& old : graph_.nodes) {
    Graph::Node& node = nodes_.emplace_back(std::move(old));
    for (int& id : node.inputs) id = successors[id];
    for (const int id : node.outputs)
      graph_.values[id].producer = static_cast<int>(nodes_.size()) - 1;
    const int output = node.outputs[0];
    if (node.model == nullptr || node.outputs.size() != 1 ||
        graph_.values[output].type.elements() == 0)
      continue;
    current_ = &node;
    const int successor = rule(node);
    if (successor == kNone || graph_.values[successor].type != graph_.values[output].type) continue;
    successors[output] = successor;
    readers_.resize(graph_.values.size());
    readers_[successor] += readers_[output];
  }
  for (Graph::Output& output : graph_.outputs) output.value = successors[output.value];
  graph_.nodes.assign(std::make_move_iterator(nodes_.begin()),
                      std::make_move_iterator(nodes_.end()));
  nodes_.clear();
}

const Graph::Node* Rewriter::Producer(int id) const {
  if (id == kNone || graph_.values[id].producer == kNone) return nullptr;
  const Graph::Node& node = nodes_[graph_.values[id].producer];
  return node.model == current_->model && node.binding == current_->binding ? &node : nullptr;
}

const Graph::Node* Rewriter::Producer(int id, absl::string_view op) const {
  const Graph::Node* node = Producer(id);
  return node != nullptr && Is(*node, op) ? node : nullptr;
}

bool Rewriter::Is(const Graph::Node& node, absl::string_view op) {
  return node.def().name == op && IsPlain(*node.op);
}

bool Rewriter::IsBuiltIn(absl::string_view op) const {
  return IsPlain(*graph_.registry->Exactly(op, Version()));
}

std::optional<double> Rewriter::ScalarOf(int id) const {
  const Graph::Value& value = graph_.values[id];
  if (value.constant == nullptr || value.type.elements() != 1 ||
      (value.owner == nullptr && !value.type.shape.empty())) {
    return std::nullopt;
  }
  return LoadDouble(value.type.dtype, value.constant->host().buffer.get());
}

int Rewriter::Add(absl::string_view op, const Ids& inputs, const AttrList& attrs) {
  return Apply(*graph_.registry->Exactly(op, Version()), inputs, attrs);
}

int Rewriter::Repeat(const Graph::Node& like, const Ids& inputs, const AttrList& changes) {
  AttrList attrs = changes;
  for (size_t i = 0; const AttrValue& value : like.attrs().values()) {
    const AttrDef& def = like.attrs().defs()[i++];
    if (value.index() != 0 && std::ranges::count(changes, def.name, &RawAttr::name) == 0) {
      attrs.push_back(RawOf(def, value));
    }
  }
  return Apply(*like.op, inputs, attrs);
}

int Rewriter::Reshape(int id, const Shape& shape) {
  while (id != kNone && ShapeOf(id) != shape) {
    const Graph::Node* view = Producer(id);
    if (view == nullptr || view->def().kind != OpKind::kView)
      return Add("reshape", {id}, {Ints("shape", shape)});
    id = view->inputs[0];
  }
  return id;
}

int Rewriter::Permute(int id, const Shape& order) {
  if (id == kNone) return kNone;
  const Shape from = ShapeOf(id);
  Shape to;
  Shape moved;
  for (const int64_t dim : order) {
    to.push_back(from[dim]);
    if (from[dim] != 1) moved.push_back(dim);
  }
  return std::ranges::is_sorted(moved) ? Reshape(id, to)
                                       : Add("permute", {id}, {Ints("dims", order)});
}

int Rewriter::Apply(const RegisteredOp& op, const Ids& inputs, const AttrList& attrs) {
  absl::StatusOr<Attrs> bound = Attrs::Bind(op.def->attrs, attrs);
  if (!bound.ok() || std::ranges::count(inputs, kNone) > 0) return kNone;
  absl::InlinedVector<const TensorType*, 4> types;
  for (const int id : inputs) types.push_back(&graph_.values[id].type);
  absl::StatusOr<Signature> signature = Infer(*op.def, types, *bound);
  if (!signature.ok()) return kNone;
  const int output =
      graph_.AddValue({std::move(signature->outputs[0]), static_cast<int>(nodes_.size())});
  Graph::Site site = current_->site;
  site.def = op.def.get();
  nodes_.push_back({.site = site,
                    .op = &op,
                    .binding = current_->binding,
                    .dtype = signature->dtype,
                    .work = signature->work,
                    .own_attrs = *std::move(bound),
                    .inputs = inputs,
                    .outputs = {output},
                    .model = current_->model,
                    .fixed = true});
  return output;
}

}  // namespace opmux

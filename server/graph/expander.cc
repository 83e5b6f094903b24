#include "server/graph/expander.h"

#include "kernels/core/element.h"
#include "kernels/core/status.h"

namespace opmux {
namespace {

absl::Status CheckInput(const DeclaredType& demanded, const TensorType& given) {
  const Dtype dtype = demanded.dtype.value_or(given.dtype);
  const size_t rank = demanded.rank.value_or(given.shape.size());
  bool fits = dtype == given.dtype && rank == given.shape.size();
  for (size_t i = 0; fits && i < demanded.dims.size(); ++i) {
    fits = demanded.dims[i].size.value_or(given.shape[i]) == given.shape[i];
  }
  if (fits) return absl::OkStatus();
  if (!demanded.dims.empty()) {
    return Invalid("it is ", Name(given.dtype), ToString(given.shape), ", but must be ",
                   demanded.ToString());
  }
  return Invalid("it is ", Name(given.dtype), " of rank ", given.shape.size(), ", but must be ",
                 Name(dtype), " of rank ", rank);
}

absl::StatusOr<RawAttr> AttrFrom(const std::string& name, const Tensor& tensor) {
  const TensorType& type = tensor.type;
  if (type.shape.size() > 1 || type.elements() > KnownValues::kLargestInput) {
    return Invalid("attribute ", name, " cannot come from a tensor of ", ToString(type.shape));
  }
  std::vector<double> numbers(type.elements());
  for (size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = LoadDouble(type.dtype, tensor.buffer.get() + i * SizeOf(type.dtype));
  }
  if (!type.shape.empty()) return RawAttr{name, std::move(numbers)};
  return type.dtype == Dtype::kBool ? RawAttr{name, numbers[0] != 0} : RawAttr{name, numbers[0]};
}

}  // namespace

Tensor MakeLiteral(TensorType type) {
  const auto words = std::make_shared<int64_t[]>(type.bytes() / 8 + 1);  // NOLINT(*-c-arrays)
  return {std::move(type), Buffer(words, reinterpret_cast<std::byte*>(words.get()))};
}

Ids Expander::Apply(Graph::Node node) {
  if (node.op->composite != nullptr) return Expand(node);
  const OpDef& def = node.def();
  if (def.kind == OpKind::kPlanning) {
    const absl::StatusOr<int> value = Settle(node);
    return value.ok() ? Ids{*value} : Failed(node.site, value.status(), 1);
  }
  if (const int fault = graph_.FaultAmong(node.inputs); fault != kNone) {
    return Failed(fault, def.outputs.size());
  }
  absl::InlinedVector<const TensorType*, 4> inputs;
  for (const int id : node.inputs) inputs.push_back(&graph_.values[id].type);
  absl::StatusOr<Signature> signature = Infer(def, inputs, node.attrs());
  if (!signature.ok()) return Failed(node.site, signature.status(), def.outputs.size());
  node.dtype = signature->dtype;
  node.work = signature->work;
  const int producer = static_cast<int>(graph_.nodes.size());
  for (TensorType& type : signature->outputs) {
    node.outputs.push_back(graph_.AddValue({std::move(type), producer}));
  }
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

// A fault of the operand that `require` or `choose` does not give is of no concern.
absl::StatusOr<int> Expander::Settle(const Graph::Node& node) {
  const int first = node.inputs[0];
  if (graph_.values[first].fault != kNone) return first;
  const TensorType type = graph_.values[first].type;
  if (node.def().name == "shape") {
    OPMUX_ASSIGN_OR_RETURN(const Signature signature, Infer(node.def(), {&type}, node.attrs()));
    Tensor sizes = MakeLiteral(signature.outputs[0]);
    const int dim =
        node.attrs().Has("dim") ? *ResolveDim(node.attrs().Int("dim"), type.shape.size()) : 0;
    std::copy_n(type.shape.begin() + dim, sizes.type.elements(),
                reinterpret_cast<int64_t*>(sizes.buffer.get()));
    return graph_.AddLiteral(std::move(sizes), nullptr);
  }
  if (type.dtype != Dtype::kBool || type.elements() != 1) {
    return Invalid("the condition is ", Name(type.dtype), ToString(type.shape),
                   ", but must be one bool");
  }
  OPMUX_ASSIGN_OR_RETURN(const Tensor condition, known_.Read(first));
  if (LoadInteger(Dtype::kBool, condition.buffer.get()) != 0) return node.inputs[1];
  if (node.def().name == "choose") return node.inputs[2];
  return Invalid(Printable(node.attrs().String("message")));
}

std::vector<int> Expander::OperandsOf(const Graph::Node& call, const Model* model) {
  const Composite& composite = *call.op->composite;
  std::vector<int> values(call.inputs.begin(), call.inputs.end());
  for (size_t i = 0; i < composite.input_types.size(); ++i) {
    if (graph_.values[values[i]].fault != kNone) continue;
    const DeclaredType& demanded = composite.input_types[i];
    const absl::Status fits = CheckInput(demanded, graph_.values[values[i]].type);
    if (fits.ok()) continue;
    const std::string input = demanded.dims.empty() && composite.model == nullptr
                                  ? absl::StrCat(i)
                                  : absl::StrCat(i, " (", Quote(call.def().inputs[i].name), ")");
    values[i] = Failed(call.site, WithContext(fits, "input " + input), 1)[0];
  }
  for (const Composite::NamedConstant& each : composite.constants) {
    const Constant* constant = each.constant.get();
    const auto [entry, added] = constants_.try_emplace(constant);
    if (added) {
      entry->second =
          graph_.AddValue({.type = constant->host().type, .constant = constant, .owner = model});
    }
    values.push_back(entry->second);
  }
  return values;
}

Ids Expander::Expand(const Graph::Node& call) {
  const Composite& composite = *call.op->composite;
  graph_.WarnIfDeprecated(call.def());
  Graph::Node like = {.site = {.call = static_cast<int>(graph_.calls.size())},
                      .binding = call.binding,
                      .model = composite.model != nullptr ? composite.model.get() : call.model};
  graph_.calls.push_back(call.site);
  std::vector<int> values = OperandsOf(call, like.model);
  if (const Model* model = composite.model.get()) {
    // A model answers as a whole, so one wrong input fails all its results.
    const Ids inputs(values.begin(), values.begin() + std::ssize(call.inputs));
    if (const int fault = graph_.FaultAmong(inputs); fault != kNone) {
      return Failed(fault, call.def().outputs.size());
    }
    graph_.has_models = true;
    Model::Call types = {.binding = std::string(call.binding)};
    for (const int id : inputs) types.inputs.push_back(graph_.values[id].type);
    model->Remember(std::move(types));
    if (model->body != nullptr) return model->body->Expand(*this, like, values);
  }
  for (const Composite::Op& op : composite.body) {
    const Ids outputs = ApplyInBody(op, like, values);
    values.insert(values.end(), outputs.begin(), outputs.end());
    ++like.site.index;
  }
  Ids outputs;
  for (const int output : composite.outputs) outputs.push_back(values[output]);
  return outputs;
}

Ids Expander::ApplyInBody(const Composite::Op& op, Graph::Node node, absl::Span<const int> values) {
  node.op = op.op.get();
  node.site.def = op.op->def.get();
  if (!op.label.empty()) node.site.label = &op.label;
  if (!op.device.empty()) node.binding = op.device;
  for (const int input : op.inputs) node.inputs.push_back(values[input]);
  node.fixed = op.attr_tensors.empty();
  if (node.fixed) {
    node.composite_attrs = &op.attrs;
    return Apply(std::move(node));
  }
  const size_t outputs = node.def().outputs.size();
  Ids read = node.inputs;
  for (const auto& [name, value] : op.attr_tensors) read.push_back(values[value]);
  if (const int fault = graph_.FaultAmong(read); fault != kNone) return Failed(fault, outputs);
  const absl::Status status = [&]() -> absl::Status {
    std::vector<RawAttr> attrs = op.other_attrs;
    for (const auto& [name, value] : op.attr_tensors) {
      OPMUX_ASSIGN_OR_RETURN(const Tensor tensor, known_.Read(values[value]));
      OPMUX_ASSIGN_OR_RETURN(attrs.emplace_back(), AttrFrom(name, tensor));
    }
    OPMUX_ASSIGN_OR_RETURN(node.own_attrs, Attrs::Bind(node.def().attrs, attrs));
    return absl::OkStatus();
  }();
  return status.ok() ? Apply(std::move(node)) : Failed(node.site, status, outputs);
}

}  // namespace opmux

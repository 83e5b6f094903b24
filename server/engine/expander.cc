#include "server/engine/expander.h"

#include "kernels/core/element.h"
#include "kernels/core/status.h"

namespace opmux {

int Expander::NewValue(Graph::Value value) {
  graph_.values.push_back(std::move(value));
  return static_cast<int>(graph_.values.size()) - 1;
}

int Expander::NewFault(Fault fault) {
  graph_.faults.push_back(std::move(fault));
  return static_cast<int>(graph_.faults.size()) - 1;
}

int Expander::FaultAmong(const Ids& values) const {
  for (const int id : values) {
    if (graph_.values[id].fault != kNone) return graph_.values[id].fault;
  }
  return kNone;
}

Ids Expander::Spoiled(int fault, size_t count) { return Ids(count, NewValue({.fault = fault})); }

Ids Expander::Apply(Graph::Node node, absl::string_view binding) {
  if (node.op->composite != nullptr) return Expand(node, binding);
  const OpDef& def = node.def();
  if (const int fault = FaultAmong(node.inputs); fault != kNone) {
    return Spoiled(fault, def.outputs.size());
  }
  absl::StatusOr<OutputTypes> types = Resolve(node, binding);
  if (!types.ok()) {
    return Spoiled(NewFault(graph_.FaultAt(node.site, types.status())), def.outputs.size());
  }
  for (const AttrDef& attr : def.attrs) {
    if (node.kind() != OpKind::kElementwise || attr.type != AttrType::kFloat) continue;
    Graph::Value value = {.type = {ComputeDtype(node.dtype)}};
    StoreDouble(value.type.dtype, node.attrs().Float(attr.name),
                reinterpret_cast<std::byte*>(&value.attribute.emplace()));
    node.inputs.push_back(NewValue(std::move(value)));
  }
  for (TensorType& type : *types) {
    node.outputs.push_back(
        NewValue({std::move(type), static_cast<int>(graph_.nodes.size()), kNone, node.gpu}));
  }
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

Ids Expander::Expand(const Graph::Node& call, absl::string_view binding) {
  const Composite& composite = *call.op->composite;
  Warn(call.def());
  const int call_number = static_cast<int>(graph_.calls.size());
  graph_.calls.push_back(call.site);
  std::vector<int> values(call.inputs.begin(), call.inputs.end());
  for (size_t i = 0; i < composite.input_types.size(); ++i) {
    if (graph_.values[values[i]].fault != kNone) continue;
    const absl::Status fits = composite.input_types[i].Check(graph_.values[values[i]].type);
    if (fits.ok()) continue;
    const Fault fault = graph_.FaultAt(call.site, WithContext(fits, absl::StrCat("input ", i)));
    values[i] = NewValue({.fault = NewFault(fault)});
  }
  for (const Constant& constant : composite.constants) {
    const auto [entry, added] = constants_.try_emplace(&constant);
    if (added) entry->second = NewValue({.type = constant.host.type, .constant = &constant});
    values.push_back(entry->second);
  }
  for (int index = 0; const Composite::Op& op : composite.body) {
    Graph::Node node = {.site = {call_number, index++, op.op->def.get()},
                        .op = op.op.get(),
                        .fixed_attrs = &op.attrs};
    for (const int input : op.inputs) node.inputs.push_back(values[input]);
    const Ids outputs = Apply(std::move(node), op.device.empty() ? binding : op.device);
    values.insert(values.end(), outputs.begin(), outputs.end());
  }
  Ids outputs;
  for (const int output : composite.outputs) outputs.push_back(values[output]);
  return outputs;
}

absl::StatusOr<OutputTypes> Expander::Resolve(Graph::Node& node, absl::string_view binding) {
  absl::InlinedVector<const TensorType*, 4> inputs;
  for (const int id : node.inputs) inputs.push_back(&graph_.values[id].type);
  OPMUX_ASSIGN_OR_RETURN(Signature signature, Infer(node.def(), inputs, node.attrs()));
  OPMUX_ASSIGN_OR_RETURN(node.gpu, Place(node, signature, binding));
  node.device = &context_.devices[node.gpu];
  node.kernel = node.op->FindKernel(node.device->kind(), signature.dtype);
  if (node.kernel == nullptr) {
    return absl::UnimplementedError(absl::StrCat(node.device->name(), " has no kernel for dtype ",
                                                 Name(signature.dtype),
                                                 "; cast, or use another device"));
  }
  node.dtype = signature.dtype;
  node.work = signature.work;
  return std::move(signature.outputs);
}

absl::StatusOr<Accelerator*> Expander::Place(const Graph::Node& node, const Signature& signature,
                                             absl::string_view binding) const {
  if (!binding.empty()) return PlaceBound(binding, context_.devices);
  const std::vector<Accelerator*>& gpus = context_.devices.gpus;
  if (gpus.empty()) return nullptr;
  absl::InlinedVector<Residence, 4> inputs;
  for (const int id : node.inputs) {
    const Graph::Value& value = graph_.values[id];
    // A constant goes up only once, so it weighs nothing.
    inputs.push_back({value.gpu, value.constant != nullptr ? 0 : value.type.bytes()});
  }
  return PlaceUnbound(*node.op, signature, inputs,
                      absl::MakeSpan(gpus).first(context_.offload ? gpus.size() : 0));
}

void Expander::Warn(const OpDef& def) {
  if (def.deprecation.empty() || !warned_.insert(&def).second) return;
  graph_.warnings.push_back(absl::StrCat(def.Id(), " is deprecated: ", def.deprecation));
}

}  // namespace opmux

#include "server/graph/expander.h"

namespace opmux {
namespace {

absl::Status CheckInput(const InputType& demanded, const TensorType& given) {
  const Dtype dtype = demanded.dtype.value_or(given.dtype);
  const size_t rank = demanded.rank.value_or(given.shape.size());
  if (dtype == given.dtype && rank == given.shape.size()) return absl::OkStatus();
  return Invalid("it is ", Name(given.dtype), " of rank ", given.shape.size(), ", but must be ",
                 Name(dtype), " of rank ", rank);
}

}  // namespace

Ids Expander::Apply(Graph::Node node) {
  if (node.op->composite != nullptr) return Expand(node);
  const OpDef& def = node.def();
  if (const int fault = graph_.FaultAmong(node.inputs); fault != kNone) {
    return Failed(fault, def.outputs.size());
  }
  absl::InlinedVector<const TensorType*, 4> inputs;
  for (const int id : node.inputs) inputs.push_back(&graph_.values[id].type);
  absl::StatusOr<Signature> signature = Infer(def, inputs, node.attrs());
  if (!signature.ok()) {
    const int fault = graph_.AddFault(graph_.FaultAt(node.site, signature.status()));
    return Failed(fault, def.outputs.size());
  }
  node.dtype = signature->dtype;
  node.work = signature->work;
  const int producer = static_cast<int>(graph_.nodes.size());
  for (TensorType& type : signature->outputs) {
    node.outputs.push_back(graph_.AddValue({std::move(type), producer}));
  }
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

Ids Expander::Expand(const Graph::Node& call) {
  const Composite& composite = *call.op->composite;
  graph_.WarnIfDeprecated(call.def());
  const int call_number = static_cast<int>(graph_.calls.size());
  graph_.calls.push_back(call.site);
  std::vector<int> values(call.inputs.begin(), call.inputs.end());
  for (size_t i = 0; i < composite.input_types.size(); ++i) {
    if (graph_.values[values[i]].fault != kNone) continue;
    const absl::Status fits = CheckInput(composite.input_types[i], graph_.values[values[i]].type);
    if (fits.ok()) continue;
    const Fault fault = graph_.FaultAt(call.site, WithContext(fits, absl::StrCat("input ", i)));
    values[i] = graph_.AddValue({.fault = graph_.AddFault(fault)});
  }
  for (const Constant& constant : composite.constants) {
    const auto [entry, added] = constants_.try_emplace(&constant);
    if (added)
      entry->second = graph_.AddValue({.type = constant.host().type, .constant = &constant});
    values.push_back(entry->second);
  }
  for (int index = 0; const Composite::Op& op : composite.body) {
    Graph::Node node = {.site = {call_number, index++, op.op->def.get()},
                        .op = op.op.get(),
                        .binding = op.device.empty() ? call.binding : op.device,
                        .composite_attrs = &op.attrs};
    for (const int input : op.inputs) node.inputs.push_back(values[input]);
    const Ids outputs = Apply(std::move(node));
    values.insert(values.end(), outputs.begin(), outputs.end());
  }
  Ids outputs;
  for (const int output : composite.outputs) outputs.push_back(values[output]);
  return outputs;
}

}  // namespace opmux

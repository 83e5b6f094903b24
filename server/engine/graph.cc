#include "server/engine/graph.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "kernels/core/element.h"
#include "kernels/core/status.h"

namespace opmux {
namespace {

absl::Status CheckLength(absl::string_view name) {
  if (name.size() <= kMaxNameBytes) return absl::OkStatus();
  return Invalid("the name ", Quote(name), " is longer than ", kMaxNameBytes, " bytes");
}

class Builder {
 public:
  Builder(const Batch& batch, const RegistrySnapshot& registry, const Devices& devices,
          bool offload)
      : batch_(batch), registry_(registry), devices_(devices), offload_(offload) {}

  absl::StatusOr<Graph> Build() && {
    ids_.reserve(batch_.inputs.size() + batch_.ops.size());
    graph_.values.reserve(batch_.inputs.size() + batch_.ops.size());
    graph_.nodes.resize(batch_.ops.size());
    for (const Batch::Input& input : batch_.inputs) OPMUX_RETURN_IF_ERROR(AddInput(input));
    for (int index = 0; index < std::ssize(batch_.ops); ++index) {
      if (absl::Status status = AddOp(index); !status.ok()) {
        return WithContext(status, absl::StrCat("op ", index));
      }
    }
    OPMUX_RETURN_IF_ERROR(ChooseOutputs());
    MarkLive();
    return std::move(graph_);
  }

 private:
  int NewValue(Graph::Value value) {
    graph_.values.push_back(std::move(value));
    return static_cast<int>(graph_.values.size()) - 1;
  }

  int NewFault(Fault fault) {
    graph_.faults.push_back(std::move(fault));
    return static_cast<int>(graph_.faults.size()) - 1;
  }

  absl::StatusOr<int> Define(Graph::Value value) {
    if (value.name.empty()) return Invalid("a tensor has an empty name");
    OPMUX_RETURN_IF_ERROR(CheckLength(value.name));
    if (!ids_.try_emplace(value.name, graph_.values.size()).second) {
      return Invalid("the name ", Quote(value.name),
                     " is defined twice; each tensor needs its own");
    }
    return NewValue(std::move(value));
  }

  absl::Status AddInput(const Batch::Input& input) {
    if (input.tensor.ok()) return Define({input.name, input.tensor->type}).status();
    const std::string context = absl::StrCat("input ", Quote(input.name));
    const int fault = NewFault({WithContext(input.tensor.status(), context)});
    return Define({.name = input.name, .fault = fault}).status();
  }

  absl::Status AddOp(int index) {
    const Batch::Op& op = batch_.ops[index];
    Graph::Node& node = graph_.nodes[index];
    OPMUX_RETURN_IF_ERROR(CheckLength(op.name));
    if (op.outputs.empty()) return Invalid("it names no output");
    int fault = kNone;
    absl::Status undefined;
    for (const absl::string_view name : op.inputs) {
      OPMUX_RETURN_IF_ERROR(CheckLength(name));
      const auto found = ids_.find(name);
      if (found == ids_.end()) {
        undefined.Update(Invalid("its input ", Quote(name),
                                 " is neither an input of the batch nor an earlier op's output"));
        continue;
      }
      node.inputs.push_back(found->second);
      graph_.values[found->second].read = true;
      if (fault == kNone) fault = graph_.values[found->second].fault;
    }
    OutputTypes types;
    if (fault == kNone) {
      const absl::Status status = Resolve(op, undefined, node, types);
      if (!status.ok()) fault = NewFault(graph_.FaultOf(index, status));
    }
    types.resize(op.outputs.size());
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      OPMUX_ASSIGN_OR_RETURN(const int id,
                             Define({op.outputs[i], std::move(types[i]), index, fault, node.gpu}));
      node.outputs.push_back(id);
    }
    return absl::OkStatus();
  }

  absl::Status Resolve(const Batch::Op& op, const absl::Status& undefined, Graph::Node& node,
                       OutputTypes& types) {
    OPMUX_ASSIGN_OR_RETURN(node.op, registry_.Resolve(op.name, op.version));
    OPMUX_RETURN_IF_ERROR(undefined);
    const OpDef& def = node.def();
    if (op.outputs.size() != def.outputs.size()) {
      return Invalid("it has ", def.outputs.size(), " outputs, but ", op.outputs.size(),
                     " are named");
    }
    OPMUX_ASSIGN_OR_RETURN(node.attrs, Attrs::Bind(def.attrs, op.attrs));
    absl::InlinedVector<const TensorType*, 4> inputs;
    for (const int id : node.inputs) inputs.push_back(&graph_.values[id].type);
    OPMUX_ASSIGN_OR_RETURN(Signature signature, Infer(def, inputs, node.attrs));
    OPMUX_ASSIGN_OR_RETURN(node.gpu,
                           Place(op.device.empty() ? batch_.device : op.device, node, signature));
    node.device = &devices_[node.gpu];
    node.kernel = node.op->FindKernel(node.device->kind(), signature.dtype);
    if (node.kernel == nullptr) {
      return absl::UnimplementedError(absl::StrCat(node.device->name(), " has no kernel for dtype ",
                                                   Name(signature.dtype),
                                                   "; cast, or use another device"));
    }
    node.dtype = signature.dtype;
    node.work = signature.work;
    types = std::move(signature.outputs);
    if (def.kind == OpKind::kElementwise) AddConstants(node);
    return absl::OkStatus();
  }

  absl::StatusOr<Accelerator*> Place(absl::string_view binding, const Graph::Node& node,
                                     const Signature& signature) const {
    if (!binding.empty()) return PlaceBound(binding, devices_);
    if (devices_.gpus.empty()) return nullptr;
    absl::InlinedVector<Residence, 4> inputs;
    for (const int id : node.inputs) {
      inputs.push_back({graph_.values[id].gpu, graph_.values[id].type.bytes()});
    }
    return PlaceUnbound(*node.op, signature, inputs,
                        absl::MakeSpan(devices_.gpus).first(offload_ ? devices_.gpus.size() : 0));
  }

  void AddConstants(Graph::Node& node) {
    for (const AttrDef& attr : node.def().attrs) {
      if (attr.type != AttrType::kFloat) continue;
      Graph::Value value = {.type = {ComputeDtype(node.dtype)}};
      StoreDouble(value.type.dtype, node.attrs.Float(attr.name), value.constant.data());
      node.inputs.push_back(NewValue(std::move(value)));
    }
  }

  absl::Status ChooseOutputs() {
    for (const absl::string_view name : batch_.outputs) {
      const auto found = ids_.find(name);
      if (found == ids_.end()) {
        return Invalid("the output ", Quote(name), " is neither an input nor an op's output");
      }
      graph_.outputs.push_back(found->second);
    }
    for (int id = 0; batch_.outputs.empty() && id < std::ssize(graph_.values); ++id) {
      const Graph::Value& value = graph_.values[id];
      if (value.producer != kNone && !value.read) graph_.outputs.push_back(id);
    }
    for (const int id : graph_.outputs) graph_.values[id].requested = true;
    return absl::OkStatus();
  }

  void MarkLive() {
    const auto need = [this](int id) {
      const Graph::Value& value = graph_.values[id];
      if (value.producer != kNone && value.fault == kNone) graph_.nodes[value.producer].live = true;
    };
    std::ranges::for_each(graph_.outputs, need);
    for (size_t index = graph_.nodes.size(); index-- > 0;) {
      const Graph::Node& node = graph_.nodes[index];
      if (!node.live) continue;
      std::ranges::for_each(node.inputs, need);
      if (node.def().deprecation.empty()) continue;
      std::string warning =
          absl::StrCat(node.def().Id(), " is deprecated: ", node.def().deprecation);
      if (std::ranges::count(graph_.warnings, warning) == 0) {
        graph_.warnings.push_back(std::move(warning));
      }
    }
  }

  const Batch& batch_;
  const RegistrySnapshot& registry_;
  const Devices& devices_;
  bool offload_;
  Graph graph_;
  absl::flat_hash_map<absl::string_view, int> ids_;
};

}  // namespace

absl::StatusOr<Graph> Graph::Build(const Batch& batch, const RegistrySnapshot& registry,
                                   const Devices& devices, bool offload) {
  return Builder(batch, registry, devices, offload).Build();
}

Fault Graph::FaultOf(int node, const absl::Status& status) const {
  std::string context = absl::StrCat("op ", node);
  if (nodes[node].op != nullptr) absl::StrAppend(&context, " (", nodes[node].def().name, ")");
  return {WithContext(status, context), node};
}

}  // namespace opmux

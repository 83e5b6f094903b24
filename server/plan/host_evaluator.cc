#include "server/plan/host_evaluator.h"

#include "kernels/core/element.h"
#include "kernels/core/geometry.h"
#include "kernels/core/status.h"
#include "server/graph/expander.h"
#include "server/memory/weight_store.h"
#include "server/plan/steps.h"

namespace opmux {
namespace {

Tensor AliasOf(const Graph::Node& node, const Tensor& x, const TensorType& type) {
  if (node.def().kind == OpKind::kView || type.elements() == 0) return {type, x.buffer};
  const int64_t start = SliceRange::Of(x.type.shape, node.attrs())->start;
  return {type, Buffer(x.buffer, x.buffer.get() + start * (type.bytes() / type.shape[0]))};
}

// Also adds the float attributes to the operands.
Program ProgramOf(const Graph::Node& node, const ElementKernel& kernel, Dtype result,
                  Evaluator::Tensors& operands) {
  for (const AttrDef& attr : node.def().attrs) {
    if (attr.type != AttrType::kFloat) continue;
    const Tensor& scalar = operands.emplace_back(MakeLiteral({ComputeDtype(node.dtype)}));
    StoreDouble(scalar.type.dtype, node.attrs().Float(attr.name), scalar.buffer.get());
  }
  Program program;
  for (const Tensor& operand : operands) program.inputs.push_back(operand.type.dtype);
  const auto count = static_cast<uint8_t>(operands.size());
  program.instructions.push_back(
      {&node.def(), &kernel, {0, 1, 2}, count, node.dtype, result, VariantOf(node)});
  program.outputs = {count};
  return program;
}

}  // namespace

absl::StatusOr<Evaluator::Tensors> HostEvaluator::Run(const Graph& graph, const Graph::Node& node,
                                                      absl::Span<const Tensor> inputs) {
  const TensorType& first = graph.values[node.outputs[0]].type;
  if (Aliases(node)) return Tensors{AliasOf(node, inputs[0], first)};
  const KernelDef* def = node.op->FindKernel(DeviceKind::kCpu, node.dtype);
  if (def == nullptr) return Invalid("the CPU has no kernel for ", node.def().name);
  Tensors operands(inputs.begin(), inputs.end());
  std::shared_ptr<const Kernel> kernel = def->kernel;
  if (def->element != nullptr) {
    OPMUX_ASSIGN_OR_RETURN(kernel,
                           cpu_.Compile(ProgramOf(node, *def->element, first.dtype, operands)));
  }
  const auto allocate = [this](int64_t bytes) {
    Buffer memory = cpu_.Allocate(bytes);
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
  };
  Tensors outputs;
  for (const int id : node.outputs) {
    outputs.push_back({graph.values[id].type, allocate(graph.values[id].type.bytes())});
  }
  absl::InlinedVector<TensorRef, 6> refs;
  for (const Tensor& each : operands) refs.push_back({&each.type, each.buffer.get()});
  for (const Tensor& each : outputs) refs.push_back({&each.type, each.buffer.get()});
  LaunchMember member = {{absl::MakeSpan(refs).first(operands.size()),
                          absl::MakeSpan(refs).last(outputs.size()),
                          def->element != nullptr ? nullptr : &node.attrs()}};
  if (!member.call.HasElements()) return outputs;
  const int64_t scratch_bytes = kernel->ScratchBytes(member.call, cpu_.threads());
  const Buffer scratch = scratch_bytes > 0 ? allocate(scratch_bytes) : nullptr;
  member.call.scratch = scratch.get();
  Launch launch = {.kernel = kernel.get(), .backend = def->backend, .members = {&member, 1}};
  cpu_.Run(launch);
  OPMUX_RETURN_IF_ERROR(member.status);
  return outputs;
}

absl::StatusOr<Tensor> HostEvaluator::Keep(Tensor tensor) {
  return WeightStore(cpu_, budget_).Adopt(std::move(tensor));
}

}  // namespace opmux

#include "kernels/core/op_def.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/str_join.h"
#include "kernels/core/status.h"

namespace opmux {
namespace {

const ArgDef& ArgOf(const OpDef& op, size_t input) {
  return op.inputs[std::min(input, op.inputs.size() - 1)];
}

absl::StatusOr<Dtype> CommonDtype(const OpDef& op, absl::Span<const TensorType* const> inputs) {
  // A rank-0 f32 may stand beside halves, so that a constant like 0.999 keeps its precision.
  const bool halves =
      op.kind == OpKind::kElementwise &&
      std::ranges::any_of(inputs, [](const TensorType* in) { return kHalves.contains(in->dtype); });
  std::optional<Dtype> common;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ArgDef& arg = ArgOf(op, i);
    const Dtype dtype = inputs[i]->dtype;
    if (!arg.own_dtypes.empty()) {
      if (arg.own_dtypes.contains(dtype)) continue;
      return Invalid("input ", arg.name, " has dtype ", Name(dtype), "; cast it to ",
                     arg.own_dtypes.ToString());
    }
    if (halves && dtype == Dtype::kF32 && inputs[i]->shape.empty()) continue;
    if (common && *common != dtype) {
      return Invalid("dtypes ", Name(*common), " and ", Name(dtype),
                     " differ; convert one input with cast");
    }
    common = dtype;
  }
  if (!common) return Invalid("no input gives the op its dtype");
  if (!op.dtypes.contains(*common)) {
    return Invalid("dtype ", Name(*common), " is not supported; cast to one of ",
                   op.dtypes.ToString());
  }
  return *common;
}

}  // namespace

absl::string_view Name(Complexity complexity) {
  constexpr std::array kNames = {"simple", "moderate", "complex", "advanced"};
  return kNames[static_cast<size_t>(complexity)];
}

double PriorSeconds(Complexity complexity) {
  constexpr std::array kSeconds = {0.15e-9, 0.6e-9, 3e-9, 6e-9};
  return kSeconds[static_cast<size_t>(complexity)];
}

absl::StatusOr<OutputTypes> BroadcastTo(Dtype dtype, const OpCall& call) {
  Shape shape = call.shape(0);
  for (const TensorType* input : call.inputs.subspan(1)) {
    if (input->shape == shape) continue;
    OPMUX_ASSIGN_OR_RETURN(shape, Broadcast(shape, input->shape));
  }
  return OutputTypes{{dtype, std::move(shape)}};
}

std::string OpDef::Id() const { return absl::StrCat(name, "@", version.ToString()); }

std::vector<std::string> OpDef::VariantNames() const {
  std::vector<std::string> names = {name};
  for (const AttrDef& attr : attrs) {
    for (size_t i = 1; i < attr.choices.size(); ++i) names.push_back(name + ":" + attr.choices[i]);
  }
  return names;
}

absl::Status CheckArity(const OpDef& op, size_t given, size_t outputs) {
  if (outputs != op.outputs.size()) {
    return Invalid("it has ", op.outputs.size(), " outputs, but ", outputs, " are named");
  }
  const size_t optional = std::ranges::count(op.inputs, true, &ArgDef::optional);
  const bool variadic = !op.inputs.empty() && op.inputs.back().variadic;
  if (given >= op.inputs.size() - optional && (variadic || given <= op.inputs.size())) {
    return absl::OkStatus();
  }
  const std::string names = absl::StrJoin(
      absl::MakeSpan(op.inputs).subspan(0, 16), ", ", [](std::string* out, const ArgDef& arg) {
        absl::StrAppend(out, arg.name, arg.optional ? "?" : "", arg.variadic ? "..." : "");
      });
  return Invalid("takes the inputs (", names, op.inputs.size() > 16 ? ", ..." : "",
                 "), but was given ", given);
}

absl::StatusOr<Signature> Infer(const OpDef& op, absl::Span<const TensorType* const> inputs,
                                const Attrs& attrs) {
  OPMUX_ASSIGN_OR_RETURN(const Dtype dtype, CommonDtype(op, inputs));
  const OpCall call{inputs, attrs, dtype};
  OPMUX_ASSIGN_OR_RETURN(OutputTypes outputs, op.shape_rule(call));
  int64_t largest = 0;
  for (const TensorType& output : outputs) {
    if (absl::Status status = CheckShape(output.shape); !status.ok()) {
      return WithContext(status, "result");
    }
    largest = std::max(largest, output.elements());
  }
  if (op.work_per_output) {
    return Signature{dtype, std::move(outputs),
                     static_cast<double>(largest) * op.work_per_output(call)};
  }
  for (const TensorType* input : inputs) largest = std::max(largest, input->elements());
  return Signature{dtype, std::move(outputs), static_cast<double>(largest)};
}

}  // namespace opmux

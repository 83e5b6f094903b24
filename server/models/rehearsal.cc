#include "server/models/rehearsal.h"

#include "kernels/core/status.h"

namespace opmux {

absl::Status ModelRehearsal::Run(const SharedOp& model) const {
  const Composite& composite = *model->composite;
  if (composite.model == nullptr) return absl::OkStatus();
  std::unique_lock lock(composite.model->mutex);
  const std::deque<Model::Call> recent = composite.model->recent_calls;
  lock.unlock();
  for (const Model::Call& call : recent) Plan(model, call, /*exact=*/false).IgnoreError();
  if (!recent.empty() || composite.input_types.size() != model->def->inputs.size()) {
    return absl::OkStatus();
  }
  constexpr int64_t kUsualSize = 16;
  Model::Call call;
  bool exact = true;
  for (const DeclaredType& type : composite.input_types) {
    if (!type.dtype || type.rank != type.dims.size()) return absl::OkStatus();
    Shape& shape = call.inputs.emplace_back(TensorType{*type.dtype}).shape;
    for (const DeclaredType::Dim& dim : type.dims) {
      // A first dimension is most often the batch, and one of those is the least that a call needs.
      shape.push_back(dim.size.value_or(shape.empty() && type.dims.size() > 2 ? 1 : kUsualSize));
      exact &= dim.size.has_value();
    }
    if (!CheckShape(shape).ok()) return absl::OkStatus();
  }
  return Plan(model, call, exact);
}

absl::Status ModelRehearsal::Plan(const SharedOp& model, const Model::Call& call,
                                  bool exact) const {
  const OpDef& def = *model->def;
  const std::string version = "=" + def.version.ToString();
  std::deque<std::string> names;
  Batch batch = {.ops = {{.name = def.name, .version = version}}, .device = call.binding};
  for (const TensorType& type : call.inputs) {
    batch.ops[0].inputs.push_back(names.emplace_back(absl::StrCat(names.size())));
    batch.inputs.push_back({names.back(), Tensor{type}});
  }
  for (size_t i = 0; i < def.outputs.size(); ++i) {
    batch.ops[0].outputs.push_back(names.emplace_back(absl::StrCat(names.size())));
  }
  OpScope scope = registry_.snapshot();
  scope.Add(model, /*pinned_only=*/false);
  const ReadInput no_elements = [](int) { return absl::UnknownError("there are no elements"); };
  const absl::StatusOr<opmux::Plan> plan = planner_.MakePlan(batch, scope, nullptr, no_elements);
  OPMUX_RETURN_IF_ERROR(plan.status());
  const bool imported = model->composite->model->body != nullptr;
  for (const opmux::Plan::Output& output : plan->outputs) {
    if (output.fault == kNone || !imported) continue;
    const absl::Status& status = plan->graph.faults[output.fault].status;
    if (absl::IsUnimplemented(status) || (exact && absl::IsInvalidArgument(status))) return status;
  }
  if (const auto limit = static_cast<double>(budget_.limit());
      imported && plan->peak_bytes > limit) {
    return absl::ResourceExhaustedError(absl::StrCat("a call needs ", FormatBytes(plan->peak_bytes),
                                                     ", but the memory budget is ",
                                                     FormatBytes(limit)));
  }
  for (const auto& [constant, packing] : plan->packings) copies_.Packed(*constant, packing);
  for (const opmux::Plan::Value& value : plan->values) {
    if (value.constant == nullptr || value.gpu == nullptr) continue;
    copies_.OnGpu(*value.constant, *value.gpu).IgnoreError();
  }
  return absl::OkStatus();
}

}  // namespace opmux

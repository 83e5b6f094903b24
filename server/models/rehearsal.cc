#include "server/models/rehearsal.h"

#include "kernels/core/status.h"

namespace opmux {

namespace {

// Nothing if the model does not declare all its inputs.
std::optional<Model::Call> MakeUpCall(const RegisteredOp& model, int64_t free_size) {
  if (model.composite->input_types.size() != model.def->inputs.size()) return std::nullopt;
  Model::Call call;
  for (const DeclaredType& type : model.composite->input_types) {
    if (!type.dtype || type.rank != type.dims.size()) return std::nullopt;
    Shape& shape = call.inputs.emplace_back(TensorType{*type.dtype}).shape;
    for (const DeclaredType::Dim& dim : type.dims) {
      // A first dimension is most often the batch, and one of those is the least that a call needs.
      shape.push_back(dim.size.value_or(shape.empty() && type.dims.size() > 2 ? 1 : free_size));
    }
    if (!CheckShape(shape).ok()) return std::nullopt;
  }
  return call;
}

}  // namespace

absl::Status ModelRehearsal::Run(const SharedOp& model) const {
  constexpr int64_t kUsualSize = 16;
  if (model->composite->model == nullptr) return absl::OkStatus();
  const std::optional<Model::Call> usual = MakeUpCall(*model, kUsualSize);
  const std::optional<Model::Call> least = MakeUpCall(*model, 1);
  if (!usual || !least) return absl::OkStatus();
  const bool exact = *usual == *least;
  absl::StatusOr<std::vector<absl::Status>> faults = Plan(model, *usual);
  if (!faults.ok() && !exact) faults = Plan(model, *least);
  if (!faults.ok() || model->composite->model->body == nullptr) return faults.status();
  for (const absl::Status& status : *faults) {
    if (absl::IsUnimplemented(status) || (exact && absl::IsInvalidArgument(status))) return status;
  }
  return absl::OkStatus();
}

absl::Status ModelRehearsal::Run(const SharedOp& model, const SharedOp& old) const {
  std::unique_lock lock(model->composite->model->mutex);
  const std::deque<Model::Call> recent = model->composite->model->recent_calls;
  lock.unlock();
  if (recent.empty()) return Run(model);
  for (const Model::Call& call : recent) {
    const absl::StatusOr<std::vector<absl::Status>> now = Plan(model, call);
    if (now.ok() && now->empty()) continue;
    if (const auto before = Plan(old, call); !before.ok() || !before->empty()) continue;
    return WithContext(now.ok() ? now->front() : now.status(), "with the new weights");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<absl::Status>> ModelRehearsal::Plan(const SharedOp& model,
                                                               const Model::Call& call) const {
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
  std::vector<absl::Status> faults;
  for (const opmux::Plan::Output& output : plan->outputs) {
    if (output.fault != kNone) faults.push_back(plan->graph.faults[output.fault].status);
  }
  if (const auto limit = static_cast<double>(budget_.limit());
      model->composite->model->body != nullptr && plan->peak_bytes > limit) {
    return absl::ResourceExhaustedError(absl::StrCat("a call needs ", FormatBytes(plan->peak_bytes),
                                                     ", but the memory budget is ",
                                                     FormatBytes(limit)));
  }
  for (const auto& [constant, packing] : plan->packings) copies_.Packed(*constant, packing);
  for (const opmux::Plan::Value& value : plan->values) {
    if (value.constant == nullptr || value.gpu == nullptr) continue;
    copies_.OnGpu(*value.constant, *value.gpu).IgnoreError();
  }
  return faults;
}

}  // namespace opmux

#include "server/models/rehearsal.h"

#include "kernels/core/status.h"
#include "server/graph/lone_call.h"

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
  const LoneCall lone(registry_, model, call.inputs, call.binding);
  const absl::StatusOr<opmux::Plan> plan =
      planner_.MakePlan(lone.batch, lone.scope, nullptr, LoneCall::NoElements);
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

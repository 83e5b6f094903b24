#include "server/stack/stack_finder.h"

#include "server/graph/composite.h"
#include "server/stack/slicing.h"

namespace opmux {
namespace {

constexpr size_t kMostChoices = 16;

// The axes of an input that could hold rows. The last one of a float tensor holds features.
Ids LikelyAxes(const TensorType& type, const Composite& composite, size_t input) {
  const DeclaredType declared =
      input < composite.input_types.size() ? composite.input_types[input] : DeclaredType();
  const auto rank = static_cast<int>(type.shape.size());
  if (rank == 0) return {kNone};
  Ids axes;
  for (int axis = 0; axis < std::min(rank, 3); ++axis) {
    const bool fixed = !declared.dims.empty() && declared.dims[axis].size;
    const bool features = axis > 0 && axis + 1 == rank && kFloats.contains(type.dtype);
    if (!fixed && !features && type.shape[axis] > 0) axes.push_back(axis);
  }
  return axes;
}

struct Choice {
  Ids axes;
  int64_t rows = 0;
};

// Each has an axis of each input, all of one size; the earlier axes come first. Inputs of one
// shape, such as the parts of a recurrent state, are taken to have the same axis.
std::vector<Choice> ChoicesOfAxes(absl::Span<const TensorType> inputs, const Composite& composite) {
  std::vector<Choice> choices = {{}};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = inputs[i].shape;
    const size_t twin = std::ranges::find(inputs, shape, &TensorType::shape) - inputs.begin();
    const bool tied = twin < i && inputs.size() > 2;
    const Ids axes = LikelyAxes(inputs[i], composite, i);
    for (const Choice& choice : std::exchange(choices, {})) {
      const bool follows = tied && std::ranges::count(axes, choice.axes[twin]) > 0;
      for (const int axis : follows ? Ids{choice.axes[twin]} : axes) {
        const int64_t rows = axis == kNone ? choice.rows : shape[axis];
        if ((choice.rows != 0 && rows != choice.rows) || choices.size() == kMostChoices) continue;
        choices.emplace_back(choice.axes, rows).axes.push_back(axis);
      }
    }
  }
  std::erase_if(choices, [](const Choice& choice) { return choice.rows == 0; });
  return choices;
}

absl::Status WhyNoAxes(absl::Span<const TensorType> inputs, const RegisteredOp& op) {
  std::string shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = op.def->inputs[i].name;
    if (name == "random_key") return Invalid("it draws random numbers; pass them in as an input");
    const std::string input = absl::StrCat(Quote(name), " ", ToString(inputs[i].shape));
    if (LikelyAxes(inputs[i], *op.composite, i).empty()) {
      return Invalid("the input ", input, " needs an axis for rows, whose size may vary");
    }
    if (i < 8) absl::StrAppend(&shapes, i == 0 ? "" : ", ", input);
  }
  return Invalid("its inputs do not have one number of rows: ", shapes);
}

// Finds the op's tensors in the plan, if a stack could read and write them in its place.
absl::Status FindTensors(const PlannedBatch& planned, ModelCall::Verdict& verdict) {
  constexpr int64_t kLargestCopy = 16 << 10;  // The request has reserved nothing for more.
  const Batch& batch = *planned.batch;
  const Plan& plan = planned.plan;
  for (const Plan::Output& output : plan.outputs) {
    if (output.fault != kNone) return Invalid("the call fails");
    const auto& names = batch.ops[0].outputs;
    const auto name = std::ranges::find(names, output.name);
    const bool kept = output.destination == Destination::kKept;
    const Plan::Value& root = plan.RootOf(output.value);
    if (name == names.end() ||
        (root.home == Plan::Home::kGiven && (kept || root.bytes > kLargestCopy))) {
      return Invalid("the output ", Quote(output.name), " is an input or a weight");
    }
    if (root.gpu != nullptr) return Invalid("it keeps ", Quote(output.name), " on a GPU");
    verdict.outputs.push_back(static_cast<int>(name - names.begin()));
  }
  if (plan.steps.empty()) return Invalid("it computes nothing");
  absl::flat_hash_map<absl::string_view, int> values;
  for (const auto& [name, id] : plan.graph.kept_reads) values[name] = id;
  for (int id = 0; const Batch::Input& input : batch.inputs) values[input.name] = id++;
  for (const absl::string_view name : batch.ops[0].inputs) {
    const int id = verdict.inputs.emplace_back(values.at(name));
    if (plan.graph.values[id].fault != kNone) return Invalid("the call fails");
    if (plan.values[id].gpu != nullptr) return Invalid(Quote(name), " is kept on a GPU");
  }
  return absl::OkStatus();
}

// One that puts a stack's ops on the same devices as this call's.
absl::StatusOr<std::string> BindingOf(const PlannedBatch& planned) {
  const Batch& batch = *planned.batch;
  if (planned.plan.gpus.empty()) return "cpu";
  if (batch.fast)
    return Invalid("with ACCURACY_FAST, a GPU may give a row other bits among others");
  const absl::string_view named = batch.ops[0].device.empty() ? batch.device : batch.ops[0].device;
  if (!named.empty() || planned.call->op->composite->model != nullptr) return std::string(named);
  return Invalid("its ops are placed by their size; name a device");
}

}  // namespace

bool StackFinder::MayRunInSlices(const PlannedBatch& planned) const {
  const auto& inputs = planned.batch->inputs;
  if (inputs.empty() || !inputs[0].tensor.ok()) return false;
  const Shape& shape = inputs[0].tensor->type.shape;
  return !shape.empty() && RowsPerSlice(planned.plan, shape[0], threads_) > 0;
}

void StackFinder::Examine(const PlannedBatch& planned) {
  ModelCall& call = *planned.call;
  std::call_once(call.examining, [&] {
    try {
      call.found.obstacle = std::string(Judge(planned, call.found).message());
    } catch (const std::exception& error) {
      call.found = {.obstacle = error.what()};
    }
    call.examined = true;
  });
}

absl::Status StackFinder::Judge(const PlannedBatch& planned, ModelCall::Verdict& verdict) {
  OPMUX_RETURN_IF_ERROR(FindTensors(planned, verdict));
  if (!planned.plan.graph.assumed_inputs.empty()) {
    return Invalid("a shape depends on the elements of an input");
  }
  OPMUX_ASSIGN_OR_RETURN(const std::string binding, BindingOf(planned));
  std::vector<TensorType> inputs;
  for (const int id : verdict.inputs) inputs.push_back(*planned.plan.values[id].type);
  const std::shared_ptr<const RegisteredOp>& op = planned.call->op;
  absl::Status obstacle;
  for (const auto& [axes, rows] : ChoicesOfAxes(inputs, *op->composite)) {
    StackKind wanted = {op, binding, planned.batch->fast, inputs, axes};
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i] != kNone) wanted.inputs[i].shape[axes[i]] = 1;
    }
    const auto kind = FindOrProve(std::move(wanted));
    absl::Status status = kind.status();
    if (kind.ok() && rows > 2) status = (*kind)->Check(rows, registry_, evaluator_);
    if (status.ok()) {
      verdict.kind = *kind;
      verdict.rows = rows;
      verdict.rows_per_slice = RowsPerSlice(planned.plan, rows, threads_);
      return status;
    }
    // An op that mixes rows tells more than a wrong guess of an axis does.
    const auto wrong_guess = absl::IsFailedPrecondition;
    if (obstacle.ok() || (wrong_guess(obstacle) && !wrong_guess(status))) obstacle = status;
  }
  return obstacle.ok() ? WhyNoAxes(inputs, *op) : obstacle;
}

absl::StatusOr<std::shared_ptr<const StackKind>> StackFinder::FindOrProve(StackKind wanted) {
  const std::string key = wanted.key = wanted.MakeKey();
  std::unique_lock lock(mutex_);
  if (const auto found = kinds_.find(key); found != kinds_.end()) {
    if (std::shared_ptr<const StackKind> kind = found->second.lock()) return kind;
  }
  lock.unlock();
  OPMUX_ASSIGN_OR_RETURN(wanted.outputs, wanted.Prove(2, registry_, evaluator_));
  wanted.cost = std::make_unique<StackCost>();
  const auto made = std::make_shared<const StackKind>(std::move(wanted));
  lock.lock();
  if (++added_ > kinds_.size() / 2) {
    absl::erase_if(kinds_, [](const auto& each) { return each.second.expired(); });
    added_ = 0;
  }
  std::weak_ptr<const StackKind>& slot = kinds_[key];
  if (std::shared_ptr<const StackKind> first = slot.lock()) return first;
  slot = made;
  return made;
}

}  // namespace opmux

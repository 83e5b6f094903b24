#include "server/stack/stack_kind.h"

#include "server/graph/builder.h"
#include "server/graph/passes/pipeline.h"

namespace opmux {
namespace {

absl::StatusOr<Graph> SoundGraphOf(const LoneCall& call, Evaluator& evaluator) {
  for (const Batch::Input& input : call.batch.inputs) {
    OPMUX_RETURN_IF_ERROR(CheckShape(input.tensor->type.shape));
  }
  OPMUX_ASSIGN_OR_RETURN(Graph graph,
                         BuildGraph(call.batch, call.scope, {}, &evaluator, LoneCall::NoElements));
  for (const Graph::Output& output : graph.outputs) {
    if (output.fault != kNone) return graph.faults[output.fault].status;
  }
  return graph;
}

}  // namespace

std::string StackKind::MakeKey() const {
  std::string text = absl::StrCat(absl::Hex(op.get()), fast ? " fast " : " exact ");
  for (size_t i = 0; i < inputs.size(); ++i) {
    absl::StrAppend(&text, Name(inputs[i].dtype), ToString(inputs[i].shape), axes[i]);
  }
  return absl::StrCat(text, " on ", binding);
}

RowLayout StackKind::InputLayout(size_t input) const {
  if (axes[input] == kNone || inputs[input].elements() == 0) return {};
  return {Elements(ShapeView(inputs[input].shape).first(axes[input]))};
}

LoneCall StackKind::CallWith(int64_t rows, const Registry& registry) const {
  std::vector<TensorType> types = inputs;
  for (size_t i = 0; i < types.size(); ++i) {
    if (axes[i] != kNone) types[i].shape[axes[i]] = rows;
  }
  LoneCall call(registry, op, types, binding);
  call.batch.fast = fast;
  return call;
}

absl::StatusOr<std::vector<RowLayout>> StackKind::Prove(int64_t rows, const Registry& registry,
                                                        Evaluator& evaluator) const {
  const LoneCall lone_call = CallWith(1, registry);
  const LoneCall stacked_call = CallWith(rows, registry);
  absl::StatusOr<Graph> stacked = SoundGraphOf(stacked_call, evaluator);
  absl::StatusOr<Graph> lone = stacked.ok() ? SoundGraphOf(lone_call, evaluator) : stacked.status();
  if (!lone.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat("it fails with another number of rows: ", lone.status().message()));
  }
  KnownValues in_lone(*lone, lone_call.batch, &evaluator, nullptr);
  KnownValues in_stacked(*stacked, stacked_call.batch, &evaluator, nullptr);
  std::vector<RowLayout> layouts(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) layouts[i] = InputLayout(i);
  OPMUX_ASSIGN_OR_RETURN(
      layouts, ProveRowsApart({*lone, in_lone, 1}, {*stacked, in_stacked, rows}, layouts));
  for (const Pass& pass : PassesUpTo("match_layers")) {
    OPMUX_RETURN_IF_ERROR(pass.run(*lone, evaluator));
    OPMUX_RETURN_IF_ERROR(pass.run(*stacked, evaluator));
  }
  if (lone->matched == stacked->matched) return layouts;
  return Invalid("its layers would round otherwise with another number of rows");
}

absl::Status StackKind::Check(int64_t rows, const Registry& registry, Evaluator& evaluator) const {
  OPMUX_ASSIGN_OR_RETURN(const std::vector<RowLayout> layouts, Prove(rows, registry, evaluator));
  return layouts == outputs ? absl::OkStatus() : Invalid("it depends on the number of rows");
}

}  // namespace opmux

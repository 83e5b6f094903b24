#include "server/stack/model_call.h"

namespace opmux {

std::shared_ptr<ModelCall> ModelCall::Of(const Batch& batch, const OpScope& scope,
                                         metrics::Counters& counters) {
  if (batch.ops.size() != 1) return nullptr;
  const Batch::Op& named = batch.ops[0];
  const RegisteredOp* op = scope.registry().Resolve(named.name, named.version).value_or(nullptr);
  if (op == nullptr || op->composite == nullptr ||
      op != scope.Resolve(named.name, named.version).value_or(nullptr)) {
    return nullptr;
  }
  auto call = std::make_shared<ModelCall>();
  call->op = op->shared_from_this();
  call->counters = &counters.Model(op->def->name);
  return call;
}

const std::byte* InputOf(const PlannedBatch& planned, const Bindings& bindings, size_t input) {
  const int id = planned.call->found.inputs[input];
  if (const int kept = planned.plan.values[id].kept; kept != kNone)
    return bindings.kept[kept].get();
  const bool bound = id < std::ssize(bindings.inputs) && bindings.inputs[id] != nullptr;
  return bound ? bindings.inputs[id].get() : planned.batch->inputs[id].tensor->buffer.get();
}

std::string ScalarsOf(const PlannedBatch& planned, const Bindings& bindings) {
  const StackKind& kind = *planned.call->found.kind;
  std::string bytes;
  for (size_t i = 0; i < kind.axes.size(); ++i) {
    if (kind.axes[i] != kNone) continue;
    bytes.append(reinterpret_cast<const char*>(InputOf(planned, bindings, i)),
                 kind.inputs[i].bytes());
  }
  return bytes;
}

}  // namespace opmux

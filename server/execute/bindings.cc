#include "server/execute/bindings.h"

#include "server/memory/buffer_pool.h"
#include "server/plan/overlap.h"

namespace opmux {

absl::StatusOr<Bindings> Bindings::Take(const Plan& plan, Payload& payload) {
  Bindings bindings;
  OPMUX_ASSIGN_OR_RETURN(bindings.staged_outputs, FindStagedOutputs(plan, payload));
  for (const int output : bindings.staged_outputs) {
    const int64_t bytes = plan.values[plan.outputs[output].value].bytes;
    bindings.staged_bytes += static_cast<double>(BufferPool::SizeFor(bytes));
  }
  bindings.inputs.reserve(payload.inputs.size());
  for (Payload::Place& place : payload.inputs) bindings.inputs.push_back(std::move(place.data));
  bindings.spans.reserve(payload.outputs.size());
  for (const Payload::Place& place : payload.outputs) bindings.spans.push_back(place.data.get());
  return bindings;
}

}  // namespace opmux

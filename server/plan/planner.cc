#include "server/plan/planner.h"

#include "server/graph/builder.h"
#include "server/plan/plan_memory.h"

namespace opmux {
namespace {

FindKept TypesOf(const KeptTensors* kept) {
  if (kept == nullptr) return {};
  return [kept](absl::string_view name) -> std::optional<absl::StatusOr<TensorType>> {
    const auto found = kept->find(name);
    if (found == kept->end()) return std::nullopt;
    const Accelerator* gpu = found->second.gpu;
    if (gpu == nullptr || gpu->healthy()) return found->second.tensor.type;
    return absl::FailedPreconditionError(
        absl::StrCat("the kept tensor ", Quote(name), " was lost when ", gpu->name(), " failed"));
  };
}

absl::Status CheckGpuMemory(const Plan& plan) {
  for (const auto& [gpu, peak, resident] : plan.gpus) {
    const double bytes = peak + resident;
    const auto limit = static_cast<double>(gpu->memory_limit());
    if (bytes <= limit) continue;
    return absl::ResourceExhaustedError(absl::StrCat(
        "the batch needs ", FormatBytes(bytes), " on ", gpu->name(), ", whose budget is ",
        FormatBytes(limit), "; split it, or raise --gpu_memory_budget"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Plan> Planner::MakePlan(const Batch& batch, const OpScope& scope,
                                       const KeptTensors* kept, const ReadInput& read_input,
                                       absl::Span<const Pass> passes) {
  const auto make = [&](bool offload) -> absl::StatusOr<Plan> {
    Plan plan;
    Graph& graph = plan.graph;
    OPMUX_ASSIGN_OR_RETURN(graph, BuildGraph(batch, scope, TypesOf(kept), &evaluator_, read_input));
    std::optional<Placement> placement;
    while (!placement) {
      for (const Pass& pass : passes) OPMUX_RETURN_IF_ERROR(pass.run(graph, evaluator_));
      placement = Place(graph, devices_, kept, offload);
    }
    for (size_t i = graph.nodes.size(); i-- > 0;) graph.WarnIfDeprecated(graph.nodes[i].def());
    OPMUX_RETURN_IF_ERROR(AddSteps({batch, *placement, devices_, kernels_, options_}, plan));
    PlanMemory(batch, plan);
    OPMUX_RETURN_IF_ERROR(CheckGpuMemory(plan));
    return plan;
  };
  absl::StatusOr<Plan> plan = make(/*offload=*/true);
  if (absl::IsResourceExhausted(plan.status())) plan = make(/*offload=*/false);
  if (!plan.ok()) return plan;
  plan->resolved = ResolvedOps(scope);
  for (const Batch::Op& op : batch.ops) plan->resolved.Add(op.name, op.version, scope);
  return plan;
}

}  // namespace opmux

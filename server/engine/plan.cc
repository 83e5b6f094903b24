#include "server/engine/plan.h"

#include <algorithm>

#include "kernels/core/status.h"
#include "server/engine/buffer_pool.h"
#include "server/engine/fusion.h"

namespace opmux {
namespace {

template <class T>
using Table = absl::InlinedVector<T, 8>;

uint8_t VariantOf(const Graph::Node& node) {
  for (const AttrDef& attr : node.def().attrs) {
    if (attr.choices.empty()) continue;
    return std::ranges::find(attr.choices, node.attrs.String(attr.name)) - attr.choices.begin();
  }
  return 0;
}

class Planner {
 public:
  Planner(Plan& plan, const PlanOptions& options, bool fast)
      : plan_(plan), graph_(plan.graph), options_(options), fast_(fast) {}

  absl::Status Run(KernelCache& cache) {
    Clusters clusters = Fuse(graph_);
    FindStoredValues(clusters);
    plan_.steps.reserve(clusters.size());
    for (Cluster& cluster : clusters) OPMUX_RETURN_IF_ERROR(AddStep(std::move(cluster), cache));
    const auto place = [](const Plan::Step& step) { return std::pair(step.launch, step.nodes[0]); };
    if (!std::ranges::is_sorted(plan_.steps, {}, place)) std::ranges::sort(plan_.steps, {}, place);
    MeasureMemory();
    return absl::OkStatus();
  }

 private:
  struct ValueState {
    int cluster = kNone;  // That produces it.
    bool stored = false;  // It is needed outside that cluster.
    int launch = kNone;   // That produces it.
    int owner = kNone;    // The value whose allocation it uses; none for an input or a view of one.
    int users = 0;        // Values that use its allocation and are still needed.
  };

  void FindStoredValues(const Clusters& clusters) {
    values_.resize(graph_.values.size());
    for (int cluster = 0; cluster < std::ssize(clusters); ++cluster) {
      for (const int node : clusters[cluster]) {
        for (const int id : graph_.nodes[node].inputs) {
          values_[id].stored |= values_[id].cluster != cluster;
        }
        for (const int id : graph_.nodes[node].outputs) {
          values_[id] = {cluster, graph_.values[id].requested};
        }
      }
    }
  }

  // Also gives the step its inputs and outputs.
  Program ProgramOf(Plan::Step& step) const {
    Program program;
    const int cluster = values_[graph_.nodes[step.nodes[0]].outputs[0]].cluster;
    Table<int> numbered;
    const auto number = [&](int id) { return std::ranges::find(numbered, id) - numbered.begin(); };
    for (const int node : step.nodes) {
      for (const int id : graph_.nodes[node].inputs) {
        if (values_[id].cluster == cluster || number(id) < std::ssize(numbered)) continue;
        numbered.push_back(id);
        step.inputs.push_back(id);
        program.inputs.push_back(graph_.values[id].type.dtype);
      }
    }
    for (const int index : step.nodes) {
      const Graph::Node& node = graph_.nodes[index];
      const int result = node.outputs[0];
      Program::Instruction instruction = {.op = &node.def(),
                                          .kernel = node.kernel->element.get(),
                                          .dtype = node.dtype,
                                          .result = graph_.values[result].type.dtype,
                                          .variant = VariantOf(node)};
      instruction.approximate =
          fast_ && instruction.kernel->HasApproximation(node.dtype, instruction.variant);
      for (const int id : node.inputs) {
        instruction.operands[instruction.operand_count++] = number(id);
      }
      program.instructions.push_back(instruction);
      if (values_[result].stored) {
        program.outputs.push_back(numbered.size());
        step.outputs.push_back(result);
      }
      numbered.push_back(result);
    }
    return program;
  }

  absl::Status AddStep(Cluster cluster, KernelCache& cache) {
    Plan::Step& step = plan_.steps.emplace_back();
    step.nodes = std::move(cluster);
    const Graph::Node& first = graph_.nodes[step.nodes[0]];
    const bool elementwise = first.def().kind == OpKind::kElementwise;
    if (elementwise) {
      const Program program = ProgramOf(step);
      OPMUX_ASSIGN_OR_RETURN(step.kernel, cache.Get(graph_, step.nodes, &program));
    } else {
      step.inputs = first.inputs;
      step.outputs = first.outputs;
      step.attrs = &first.attrs;
      OPMUX_ASSIGN_OR_RETURN(step.kernel, cache.Get(graph_, step.nodes, nullptr));
    }
    Table<TensorRef> refs;
    AppendRefs(graph_, step, [](int) { return nullptr; }, refs);
    const KernelCall call = CallOf(step, refs.data());
    if (call.HasElements()) {
      step.work = first.work;
      step.scratch_bytes = step.kernel->kernel->ScratchBytes(call, first.device->threads());
    }
    const bool small = std::ranges::all_of(
        refs, [this](const TensorRef& ref) { return ref.elements() < options_.small_elements; });
    ChooseLaunch(step, options_.share_launches && elementwise && small);
    plan_.ops += static_cast<int>(step.nodes.size());
    plan_.small_tensors &= small;
    return absl::OkStatus();
  }

  // A step joins the last launch of its kernel if its inputs are ready by then.
  void ChooseLaunch(Plan::Step& step, bool may_share) {
    step.launch = launches_;
    if (may_share) {
      int& open = open_launches_.try_emplace(step.kernel.get(), launches_).first->second;
      const auto ready = [&](int id) { return values_[id].launch < open; };
      if (!std::ranges::all_of(step.inputs, ready)) open = launches_;
      step.launch = open;
    }
    if (step.launch == launches_) ++launches_;
    for (const int id : step.outputs) values_[id].launch = step.launch;
  }

  // Follows what the executor will allocate and free.
  void MeasureMemory() {
    plan_.last_launch.assign(graph_.values.size(), kNone);
    for (const Plan::Step& step : plan_.steps) {
      for (const int id : step.inputs) plan_.last_launch[id] = step.launch;
      for (const int id : step.outputs) plan_.last_launch[id] = step.launch;
    }
    for (const int id : graph_.outputs) plan_.last_launch[id] = Plan::kKept;

    const auto size_of = [this](int id) {
      return static_cast<double>(BufferPool::SizeFor(graph_.values[id].type.bytes()));
    };
    double live = 0;
    double freed = 0;  // When the launch ends.
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      const Plan::Step& step = plan_.steps[i];
      if (i > 0 && step.launch != plan_.steps[i - 1].launch) live -= std::exchange(freed, 0);
      const bool view = step.kernel->kind() == OpKind::kView;
      for (const int id : step.outputs) {
        const int owner = values_[id].owner = view ? values_[step.inputs[0]].owner : id;
        if (owner != kNone) ++values_[owner].users;
        if (!view) live += size_of(id);
      }
      const auto scratch = static_cast<double>(BufferPool::SizeFor(step.scratch_bytes));
      live += scratch;
      freed += scratch;
      plan_.peak_bytes = std::max(plan_.peak_bytes, live);
      for (const Ids* ids : {&step.inputs, &step.outputs}) {
        for (const int id : *ids) {
          if (plan_.last_launch[id] != step.launch) continue;
          const int owner = std::exchange(values_[id].owner, kNone);
          if (owner != kNone && --values_[owner].users == 0) freed += size_of(owner);
        }
      }
    }
    plan_.result_bytes = live - freed;
  }

  Plan& plan_;
  const Graph& graph_;
  const PlanOptions& options_;
  bool fast_;
  Table<ValueState> values_;
  int launches_ = 0;
  absl::flat_hash_map<const PreparedKernel*, int> open_launches_;
};

}  // namespace

absl::StatusOr<Plan> Plan::Make(const Batch& batch,
                                std::shared_ptr<const RegistrySnapshot> registry, Devices devices,
                                KernelCache& cache, const PlanOptions& options) {
  Plan plan;
  plan.registry = std::move(registry);
  OPMUX_ASSIGN_OR_RETURN(plan.graph, Graph::Build(batch, *plan.registry, devices));
  OPMUX_RETURN_IF_ERROR(Planner(plan, options, batch.fast).Run(cache));
  return plan;
}

double Plan::PredictSeconds() const {
  double seconds = 0;
  for (const Step& step : steps) seconds += step.kernel->cost.Predict(step.work);
  return seconds;
}

}  // namespace opmux

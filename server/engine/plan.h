// How a batch will run: its steps, their order, and the memory and time that they need. A plan
// follows from the batch's names, types and attributes, not from its data, and is immutable.
#pragma once

#include "server/engine/graph.h"
#include "server/engine/kernel_cache.h"

namespace opmux {

struct PlanOptions {
  // A tensor is small below this many elements.
  int64_t small_elements = 0;

  // Whether small elementwise steps with the same kernel share a launch.
  bool share_launches = false;
};

struct Plan {
  struct Step {
    std::shared_ptr<const PreparedKernel> kernel;
    Ids nodes;  // For a transfer, the one that it serves.
    Ids inputs;
    Ids outputs;
    const Attrs* attrs = nullptr;
    double work = 0;
    int64_t scratch_bytes = 0;
    int launch = 0;  // Steps of one launch are adjacent and independent.
  };
  struct GpuUse {
    Accelerator* gpu;
    double peak_bytes = 0;
  };
  static constexpr int kKept = std::numeric_limits<int>::max();

  static absl::StatusOr<Plan> Make(const Batch& batch,
                                   std::shared_ptr<const RegistrySnapshot> registry,
                                   const Devices& devices, KernelCache& cache,
                                   const PlanOptions& options);

  // From the latest measurements.
  double PredictSeconds() const;

  // The GPU whose workers run it, or null for the CPU's.
  Accelerator* home() const { return gpus.empty() ? nullptr : gpus.front().gpu; }

  std::shared_ptr<const RegistrySnapshot> registry;
  Graph graph;
  std::vector<Step> steps;
  absl::InlinedVector<int, 8> last_launch;  // That needs each value, or kKept.

  int ops = 0;                // That will run.
  bool small_tensors = true;  // Of all that they read and write.

  // On the host, beyond the inputs: the most that is allocated at once, and what remains at the
  // end. They are doubles because a batch can ask for more than an integer counts.
  double peak_bytes = 0;
  double result_bytes = 0;
  std::vector<GpuUse> gpus;
};

// What a kernel sees of a step's tensors.
template <class Refs, class DataOf>
void AppendRefs(const Graph& graph, const Plan::Step& step, DataOf data_of, Refs& refs) {
  for (const Ids* ids : {&step.inputs, &step.outputs}) {
    for (const int id : *ids) refs.push_back({&graph.values[id].type, data_of(id)});
  }
}

inline KernelCall CallOf(const Plan::Step& step, const TensorRef* refs) {
  return {{refs, step.inputs.size()}, {refs + step.inputs.size(), step.outputs.size()}, step.attrs};
}

}  // namespace opmux

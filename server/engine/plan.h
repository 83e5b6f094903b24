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
    Ids nodes;  // For a transfer, the one that it serves, or kNone.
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
    double resident_bytes = 0;  // Of constants and kept tensors.
  };
  // How an output gets where it is wanted.
  struct Delivery {
    int root = kNone;  // The value whose memory it has: itself, or what it is a view of.
    int step = kNone;  // That writes it straight into its shared span, if one can.
  };
  // How long an input in shared memory must stay as it is.
  struct Reading {
    int launch = kNone;     // The last that reads it.
    int sole_step = kNone;  // In that launch, unless several read it.
  };
  static constexpr int kKept = std::numeric_limits<int>::max();

  static absl::StatusOr<Plan> Make(const Batch& batch, OpScope scope, const Devices& devices,
                                   KernelCache& cache, const PlanOptions& options,
                                   const StreamState* stream = nullptr);

  // From the latest measurements, with that many more bytes to copy.
  double PredictSeconds(double detoured_bytes = 0) const;

  // The GPU whose workers run it, or null for the CPU's.
  Accelerator* home() const { return gpus.empty() ? nullptr : gpus.front().gpu; }

  OpScope scope;
  Graph graph;
  std::vector<Step> steps;
  absl::InlinedVector<int, 8> last_launch;      // That needs each value, or kKept.
  absl::InlinedVector<Delivery, 1> deliveries;  // For each output.
  std::vector<Reading> readings;                // For each input, if an output is shared.

  // Inputs in shared memory that are outputs too. They are copied before anything runs.
  std::vector<int> snapshots;
  double copied_bytes = 0;  // For those, and for outputs that no step writes in place.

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

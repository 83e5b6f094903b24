// How a batch will run: its steps, their order, where each value lives, and the memory and time
// that they need. A plan follows from the batch's names, types and attributes, and from no
// data but the graph's assumed_inputs. It is immutable, so any number of requests may run it at
// once.
#pragma once

#include "server/graph/graph.h"
#include "server/plan/prepared_kernel.h"
#include "server/registry/op_scope.h"
#include "server/registry/resolved_ops.h"

namespace opmux {

struct Plan {
  // Where a value's memory comes from.
  enum class Home : uint8_t {
    kGiven,  // The request, a constant, a kept tensor or an attribute. For a view, its root.
    kArena,  // The plan's arena.
    kSpan,   // The caller's shared memory, which a step writes directly.
    kOwn,    // An allocation of its own, as on a GPU, for a kept tensor, or to avoid a large gap.
  };

  // The graph's values under their ids, then their copies on other devices, and float attributes.
  struct Value {
    const TensorType* type;
    int64_t bytes;
    Accelerator* gpu = nullptr;
    const Constant* constant = nullptr;
    int kept = kNone;                   // In the graph's kept_reads.
    std::optional<uint64_t> attribute;  // The bytes of an elementwise op's float attribute.
    int root = kNone;                   // Itself, or the value that it is a view of.
    Home home = Home::kGiven;
    int64_t offset = 0;  // In the arena.
  };

  // One run of a kernel: one node, some that are fused, or a transfer.
  struct Step {
    std::shared_ptr<const PreparedKernel> kernel;
    int first_node = kNone;  // A transfer has the node that it serves, if any.
    Ids inputs;
    Ids outputs;
    const Attrs* attrs = nullptr;
    double work = 0;
    int64_t scratch_bytes = 0;
    bool scratch_in_arena = false;
    int64_t scratch_offset = 0;
    int packing = kNone;  // In `packings`.
    int launch = 0;       // In `launches`.
  };

  // Adjacent steps that have the same kernel and do not depend on each other.
  struct Launch {
    int begin;
    int end;
    Ids released;  // Values that hold a share in some buffer, and that no later launch needs.
  };

  struct Output {
    absl::string_view name;
    int value;  // On the device where it is wanted.
    Destination destination;
    int fault;         // In the graph's faults, if it is known before the batch runs.
    int step = kNone;  // The step that writes it straight into its span, if one can.
  };

  // How long an input in shared memory must stay as it is.
  struct Reading {
    int launch = kNone;     // The last launch that reads it.
    int sole_step = kNone;  // Its reader in that launch, unless there are several.
  };

  struct PackedConstant {
    const Constant* constant;
    Packing packing;
  };

  struct GpuUse {
    Accelerator* gpu;
    double peak_bytes = 0;
    double resident_bytes = 0;  // What its constants and kept tensors take there.
  };

  Plan() = default;
  Plan(Plan&&) = default;  // No copies: values and steps point into the graph.
  Plan& operator=(Plan&&) = default;

  // From the latest measurements of its kernels. `staged_bytes` is copied besides.
  double PredictSeconds(double staged_bytes = 0) const;

  // The GPU whose workers run it, or null for the CPU's.
  Accelerator* main_gpu() const { return gpus.empty() ? nullptr : gpus.front().gpu; }

  const Value& RootOf(int id) const { return values[values[id].root]; }

  ResolvedOps resolved;
  Graph graph;
  std::vector<Value> values;
  std::vector<Step> steps;
  std::vector<Launch> launches;
  std::vector<Output> outputs;
  std::vector<PackedConstant> packings;
  std::vector<Reading> readings;  // One for each input, if any output goes to shared memory.

  // Inputs in shared memory that are outputs too. They are copied before anything runs.
  std::vector<int> snapshots;
  double copied_bytes = 0;  // For those, and for outputs that no step writes in place.

  int ops = 0;                // How many will run.
  bool small_tensors = true;  // Whether all that they read and write is small.

  // The arena is two allocations, so that an unsent reply holds only the first. Offsets below
  // `arena_result_bytes` are in the first, and the others follow on in the second.
  int64_t arena_result_bytes = 0;
  int64_t arena_work_bytes = 0;

  // Host memory beyond the inputs: the most at once, and what remains at the end. They are doubles
  // because a batch can ask for more than an integer counts.
  double peak_bytes = 0;
  double result_bytes = 0;
  std::vector<GpuUse> gpus;
};

// Writes what a kernel sees of the step's tensors to `refs`, which has room for them all.
template <class DataOf>
KernelCall CallOf(const Plan& plan, const Plan::Step& step, DataOf data_of, TensorRef* refs) {
  TensorRef* next = refs;
  for (const int id : step.inputs) *next++ = {plan.values[id].type, data_of(id)};
  for (const int id : step.outputs) *next++ = {plan.values[id].type, data_of(id)};
  return {{refs, step.inputs.size()}, {refs + step.inputs.size(), step.outputs.size()}, step.attrs};
}

}  // namespace opmux

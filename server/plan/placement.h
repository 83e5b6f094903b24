// Chooses the device and the kernel for each node. The choice follows from the request and from
// which devices are healthy, never from load or timings, because devices round differently.
#pragma once

#include <vector>

#include "kernels/core/device.h"
#include "server/graph/graph.h"
#include "server/memory/kept_tensors.h"

namespace opmux {

// Wherever the server says which GPU something is on, null means the host.
struct Devices {
  Device& operator[](Accelerator* gpu) const {
    if (gpu != nullptr) return *gpu;
    return *cpu;
  }

  HostDevice* cpu;
  std::vector<Accelerator*> gpus;
};

struct Placement {
  struct Node {
    Accelerator* gpu = nullptr;
    const KernelDef* kernel = nullptr;
  };

  absl::InlinedVector<Node, 4> nodes;
  absl::InlinedVector<Accelerator*, 8> values;  // Where each is made, or already lies.
};

// `binding` is "cpu", "gpu" or a device's name. The work runs there or fails.
absl::StatusOr<Accelerator*> PlaceBound(absl::string_view binding, const Devices& devices);

// An unbound node goes to a GPU that holds as many of its inputs' bytes as any other place does.
// Failing that, with `offload`, it goes to the first GPU if its arithmetic outweighs the transfers.
// Otherwise it runs on the CPU. A model's nodes go to the first GPU if its weights take from 4 MiB
// to half of that GPU's budget.
//
// Returns nothing if some node has no place. That node, and all that depend on it, have then left
// the graph, and their values have the fault. Run the passes again, and place what remains.
std::optional<Placement> Place(Graph& graph, const Devices& devices, const KeptTensors* kept,
                               bool offload);

}  // namespace opmux

// Chooses the device for an op. The choice follows from the request and from which devices are
// healthy, never from load or timings, because devices round differently.
#pragma once

#include <vector>

#include "kernels/core/device.h"
#include "server/registry/registry.h"

namespace opmux {

// Where the engine says which GPU something is on, null means the host.
struct Devices {
  Device& operator[](Accelerator* gpu) const {
    if (gpu != nullptr) return *gpu;
    return *cpu;
  }

  HostDevice* cpu;
  std::vector<Accelerator*> gpus;
};

// `binding` is "cpu", "gpu" or a device's name. The op runs there or fails.
absl::StatusOr<Accelerator*> PlaceBound(absl::string_view binding, const Devices& devices);

struct Residence {
  Accelerator* gpu;
  int64_t bytes;
};

// A GPU that holds as many of the inputs' bytes as any other place; else the first of `candidates`,
// if the arithmetic outweighs the transfers; else the CPU.
Accelerator* PlaceUnbound(const RegisteredOp& op, const Signature& signature,
                          absl::Span<const Residence> inputs,
                          absl::Span<Accelerator* const> candidates);

}  // namespace opmux

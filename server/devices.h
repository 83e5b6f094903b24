// Starts the devices that the flags ask for, and registers the built-in ops with their kernels. The
// only code that names a concrete device.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/plan/placement.h"

namespace opmux {

struct DeviceOptions {
  std::vector<std::string> kinds;
  std::string cpu_target;
  int64_t gpu_memory_budget = 0;
};

struct Hardware {
  // Fails if a kind that is asked for by name has no usable device. With `auto` it logs why.
  static absl::StatusOr<Hardware> Start(const DeviceOptions& options, int threads,
                                        Registry& registry);

  Devices devices() const;

  std::unique_ptr<HostDevice> cpu;
  std::vector<std::unique_ptr<Accelerator>> gpus;
};

}  // namespace opmux

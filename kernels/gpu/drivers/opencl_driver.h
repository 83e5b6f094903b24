// OpenCL 1.2, through the system's loader.
#pragma once

#include "kernels/gpu/driver.h"

namespace opmux::gpu {

struct OpenClFilter {
  bool cpus = true;  // PoCL's device is one.
  bool nvidia = true;
};

// GPUs come first. Fails if there is no loader or no platform.
absl::StatusOr<Drivers> OpenOpenCl(OpenClFilter filter = {});

}  // namespace opmux::gpu

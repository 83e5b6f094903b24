// NVIDIA cards, through the CUDA driver API, NVRTC and cuBLAS of CUDA 12 or 13.
#pragma once

#include "kernels/gpu/driver.h"

namespace opmux::gpu {

// In CUDA's order. Fails if one of the three libraries is missing, or the driver does not start.
// Without `exclusive_too`, a card that only one process may use is left to others.
absl::StatusOr<Drivers> OpenCuda(bool exclusive_too = true);

// Machine code for a compute capability such as 90, or PTX if NVRTC is older than that card. Needs
// NVRTC alone, and is NOT_FOUND without it.
absl::StatusOr<std::string> CompileCuda(const std::string& source, int capability);

}  // namespace opmux::gpu

// Each function that stand_in_cuda.cc leaves out succeeds, and does nothing.
#include "kernels/gpu/drivers/cuda_api.h"

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter): they are NVIDIA's.
#define OPMUX_SUCCEED(name, result, parameters) \
  extern "C" [[gnu::weak]] result name parameters { return {}; }
OPMUX_CUDA_FUNCTIONS(OPMUX_SUCCEED)
OPMUX_NVRTC_FUNCTIONS(OPMUX_SUCCEED)
OPMUX_CUBLAS_FUNCTIONS(OPMUX_SUCCEED)
// NOLINTEND(readability-identifier-naming, readability-named-parameter)

// The part of the CUDA driver API, NVRTC and cuBLAS that cuda_driver.cc calls, declared here so
// that the build needs no toolkit. Where one is installed, tests/kernels/gpu/cuda_test.cc checks
// each line against NVIDIA's headers. Enumerations are ints, and every handle is a pointer.
#pragma once

#include <cstddef>
#include <cstdint>

// X(symbol, result, parameters)
#define OPMUX_CUDA_FUNCTIONS(X)                                                                  \
  X(cuInit, int, (unsigned))                                                                     \
  X(cuDriverGetVersion, int, (int*))                                                             \
  X(cuGetErrorName, int, (int, const char**))                                                    \
  X(cuDeviceGetCount, int, (int*))                                                               \
  X(cuDeviceGet, int, (int*, int))                                                               \
  X(cuDeviceGetName, int, (char*, int, int))                                                     \
  X(cuDeviceGetAttribute, int, (int*, int, int))                                                 \
  X(cuDeviceTotalMem_v2, int, (size_t*, int))                                                    \
  X(cuDevicePrimaryCtxRetain, int, (void**, int))                                                \
  X(cuDevicePrimaryCtxRelease_v2, int, (int))                                                    \
  X(cuCtxSetCurrent, int, (void*))                                                               \
  X(cuCtxSynchronize, int, ())                                                                   \
  X(cuMemAlloc_v2, int, (uint64_t*, size_t))                                                     \
  X(cuMemFree_v2, int, (uint64_t))                                                               \
  X(cuMemHostAlloc, int, (void**, size_t, unsigned))                                             \
  X(cuMemFreeHost, int, (void*))                                                                 \
  X(cuMemcpyHtoDAsync_v2, int, (uint64_t, const void*, size_t, void*))                           \
  X(cuMemcpyDtoHAsync_v2, int, (void*, uint64_t, size_t, void*))                                 \
  X(cuModuleLoadData, int, (void**, const void*))                                                \
  X(cuModuleGetFunction, int, (void**, void*, const char*))                                      \
  X(cuModuleUnload, int, (void*))                                                                \
  X(cuLaunchKernel, int,                                                                         \
    (void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, \
     void**))                                                                                    \
  X(cuStreamCreate, int, (void**, unsigned))                                                     \
  X(cuStreamSynchronize, int, (void*))                                                           \
  X(cuStreamDestroy_v2, int, (void*))                                                            \
  X(cuEventCreate, int, (void**, unsigned))                                                      \
  X(cuEventRecord, int, (void*, void*))                                                          \
  X(cuEventSynchronize, int, (void*))                                                            \
  X(cuEventElapsedTime, int, (float*, void*, void*))                                             \
  X(cuEventDestroy_v2, int, (void*))

#define OPMUX_NVRTC_FUNCTIONS(X)                                                     \
  X(nvrtcVersion, int, (int*, int*))                                                 \
  X(nvrtcGetErrorString, const char*, (int))                                         \
  X(nvrtcGetNumSupportedArchs, int, (int*))                                          \
  X(nvrtcGetSupportedArchs, int, (int*))                                             \
  X(nvrtcCreateProgram, int,                                                         \
    (void**, const char*, const char*, int, const char* const*, const char* const*)) \
  X(nvrtcCompileProgram, int, (void*, int, const char* const*))                      \
  X(nvrtcGetProgramLogSize, int, (void*, size_t*))                                   \
  X(nvrtcGetProgramLog, int, (void*, char*))                                         \
  X(nvrtcGetCUBINSize, int, (void*, size_t*))                                        \
  X(nvrtcGetCUBIN, int, (void*, char*))                                              \
  X(nvrtcGetPTXSize, int, (void*, size_t*))                                          \
  X(nvrtcGetPTX, int, (void*, char*))                                                \
  X(nvrtcDestroyProgram, int, (void**))

#define OPMUX_CUBLAS_FUNCTIONS(X)                                                              \
  X(cublasGetStatusName, const char*, (int))                                                   \
  X(cublasCreate_v2, int, (void**))                                                            \
  X(cublasDestroy_v2, int, (void*))                                                            \
  X(cublasSetStream_v2, int, (void*, void*))                                                   \
  X(cublasSetMathMode, int, (void*, int))                                                      \
  X(cublasGemmStridedBatchedEx, int,                                                           \
    (void*, int, int, int, int, int, const void*, const void*, int, int, int64_t, const void*, \
     int, int, int64_t, const void*, void*, int, int, int64_t, int, int, int))

// X(our name, value, NVIDIA's name)
#define OPMUX_CUDA_CONSTANTS(X)                                                                 \
  X(kComputeMode, 20, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)                                         \
  X(kSharedMode, 0, CU_COMPUTEMODE_DEFAULT)                                                     \
  X(kOutOfMemory, 2, CUDA_ERROR_OUT_OF_MEMORY)                                                  \
  X(kMajorVersion, 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)                            \
  X(kMinorVersion, 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)                            \
  X(kNonBlocking, 1, CU_STREAM_NON_BLOCKING)                                                    \
  X(kBlasOutOfMemory, 3, CUBLAS_STATUS_ALLOC_FAILED)                                            \
  X(kAsIs, 0, CUBLAS_OP_N)                                                                      \
  X(kTransposed, 1, CUBLAS_OP_T)                                                                \
  X(kFullPrecision, 16, CUBLAS_DEFAULT_MATH | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) \
  X(kDefaultAlgorithm, -1, CUBLAS_GEMM_DEFAULT)                                                 \
  X(kComputeF32, 68, CUBLAS_COMPUTE_32F)                                                        \
  X(kComputeF64, 70, CUBLAS_COMPUTE_64F)                                                        \
  X(kRealF32, 0, CUDA_R_32F)                                                                    \
  X(kRealF64, 1, CUDA_R_64F)                                                                    \
  X(kRealF16, 2, CUDA_R_16F)                                                                    \
  X(kRealBF16, 14, CUDA_R_16BF)

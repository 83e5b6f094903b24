// Stands in for libcuda, NVRTC and cuBLAS, far enough for a daemon to start. It has two cards, of
// which the second is in EXCLUSIVE_PROCESS mode. It grants no context, and prints each request for
// one.
#include <cstdio>

namespace {

template <class T>
int Give(T* result, T value) {
  *result = value;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" {

int cuDeviceGetCount(int* count) { return Give(count, 2); }
int cuDeviceGet(int* device, int ordinal) { return Give(device, ordinal); }
int cuDeviceTotalMem_v2(size_t* bytes, int /*device*/) { return Give(bytes, size_t{1} << 30); }
int nvrtcGetNumSupportedArchs(int* count) { return Give(count, 1); }
int nvrtcGetSupportedArchs(int* capabilities) { return Give(capabilities, 80); }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  constexpr int kComputeMode = 20;
  constexpr int kExclusiveProcess = 3;
  return Give(value, attribute == kComputeMode ? device * kExclusiveProcess : 8);
}

int cuDevicePrimaryCtxRetain(void** /*context*/, int device) {
  constexpr int kDeviceUnavailable = 46;
  static_cast<void>(std::fprintf(stderr, "a context on card %d\n", device));
  return kDeviceUnavailable;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

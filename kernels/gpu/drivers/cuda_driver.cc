#include "kernels/gpu/drivers/cuda_driver.h"

#include <algorithm>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "kernels/core/shared_library.h"
#include "kernels/core/status.h"
#include "kernels/gpu/drivers/cuda_api.h"

namespace opmux::gpu {
namespace {

#define OPMUX_DEFINE(name, value, theirs) constexpr int name = value;
OPMUX_CUDA_CONSTANTS(OPMUX_DEFINE)
#undef OPMUX_DEFINE

struct CudaApi {
#define OPMUX_DECLARE(name, result, parameters) result(*name) parameters;
  OPMUX_CUDA_FUNCTIONS(OPMUX_DECLARE)
  OPMUX_NVRTC_FUNCTIONS(OPMUX_DECLARE)
  OPMUX_CUBLAS_FUNCTIONS(OPMUX_DECLARE)
#undef OPMUX_DECLARE
} api;

// Of CUDA 13 or 12. A toolkit may not be newer than the driver.
std::vector<std::string> ToolkitFiles(const std::string& library) {
  int version = 13000;
  if (api.cuDriverGetVersion != nullptr) api.cuDriverGetVersion(&version);
  if (version < 13000) return {library + ".so.12"};
  return {library + ".so.13", library + ".so.12"};
}

#define OPMUX_BIND(name, result, parameters) library.Bind(#name, api.name);
#define OPMUX_LOADER(Name, FUNCTIONS, ...)                                             \
  const absl::Status& Name() {                                                         \
    static const absl::Status status = []() -> absl::Status {                          \
      OPMUX_ASSIGN_OR_RETURN(SharedLibrary library, SharedLibrary::Open(__VA_ARGS__)); \
      FUNCTIONS(OPMUX_BIND)                                                            \
      return library.status();                                                         \
    }();                                                                               \
    return status;                                                                     \
  }
OPMUX_LOADER(LoadDriver, OPMUX_CUDA_FUNCTIONS, {"libcuda.so.1"})
OPMUX_LOADER(LoadNvrtc, OPMUX_NVRTC_FUNCTIONS, ToolkitFiles("libnvrtc"))
OPMUX_LOADER(LoadBlas, OPMUX_CUBLAS_FUNCTIONS, ToolkitFiles("libcublas"))
#undef OPMUX_LOADER
#undef OPMUX_BIND

absl::Status CheckCuda(const char* call, int error) {
  if (error == 0) return absl::OkStatus();
  const char* name = nullptr;
  api.cuGetErrorName(error, &name);
  const std::string message =
      absl::StrCat(call, " gave ", name != nullptr ? name : absl::StrCat("CUDA error ", error));
  if (error == kOutOfMemory) return absl::ResourceExhaustedError(message);
  // An error that spoils the context is sticky: every later call gives it too.
  return api.cuCtxSynchronize() == 0 ? absl::InternalError(message) : absl::DataLossError(message);
}

// After a failed wait, nothing is known of what has run or still runs.
absl::Status Fatal(const absl::Status& status) {
  return status.ok() ? status : absl::DataLossError(status.message());
}

absl::Status CheckBlas(const char* call, int error) {
  if (error == 0) return absl::OkStatus();
  const std::string message = absl::StrCat(call, " gave ", api.cublasGetStatusName(error));
  return error == kBlasOutOfMemory ? absl::ResourceExhaustedError(message)
                                   : absl::InternalError(message);
}

absl::Status CheckNvrtc(const char* call, int error) {
  if (error == 0) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(call, " gave ", api.nvrtcGetErrorString(error)));
}

#define OPMUX_CU(name, ...) CheckCuda(#name, api.name(__VA_ARGS__))
#define OPMUX_BLAS(name, ...) CheckBlas(#name, api.name(__VA_ARGS__))
#define OPMUX_NVRTC(name, ...) CheckNvrtc(#name, api.name(__VA_ARGS__))

// A device's primary context, which every call needs to be its thread's current one.
class Context : public std::enable_shared_from_this<Context> {
 public:
  Context(int device, void* handle) : device_(device), handle_(handle) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { api.cuDevicePrimaryCtxRelease_v2(device_); }

  absl::Status Enter() const { return Fatal(OPMUX_CU(cuCtxSetCurrent, handle_)); }

  // Shares an object of this context, which any thread may then release.
  template <class T, class Destroy>
  std::shared_ptr<T> Own(T* object, Destroy destroy) {
    return {object, [context = shared_from_this(), destroy](T* owned) {
              context->Enter().IgnoreError();
              destroy(owned);
            }};
  }

 private:
  int device_;
  void* handle_;
};

uint64_t Pointer(Address address) {
  return reinterpret_cast<uint64_t>(address.base) + address.offset;
}

class CudaQueue final : public Queue {
 public:
  static absl::StatusOr<std::unique_ptr<Queue>> Make(std::shared_ptr<Context> context,
                                                     int64_t staging_bytes) {
    OPMUX_RETURN_IF_ERROR(context->Enter());
    auto queue = std::make_unique<CudaQueue>();
    void* handle = nullptr;
    OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuMemHostAlloc, &handle, staging_bytes, 0));
    queue->pinned_ = context->Own(handle, api.cuMemFreeHost);
    OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuStreamCreate, &handle, kNonBlocking));
    queue->stream_ = context->Own(handle, api.cuStreamDestroy_v2);
    queue->context_ = std::move(context);
    return queue;
  }

  std::byte* staging() override { return static_cast<std::byte*>(pinned_.get()); }

  absl::Status Write(Address to, const std::byte* staged, int64_t bytes) override {
    OPMUX_RETURN_IF_ERROR(context_->Enter());
    return OPMUX_CU(cuMemcpyHtoDAsync_v2, Pointer(to), staged, bytes, stream_.get());
  }

  absl::Status Read(std::byte* staged, Address from, int64_t bytes) override {
    OPMUX_RETURN_IF_ERROR(context_->Enter());
    return OPMUX_CU(cuMemcpyDtoHAsync_v2, staged, Pointer(from), bytes, stream_.get());
  }

  absl::Status Launch(const Function& function, int64_t groups, Address table,
                      absl::Span<void* const> bases) override {
    OPMUX_RETURN_IF_ERROR(context_->Enter());
    absl::InlinedVector<void*, 16> parameters = {&table.base, &table.offset};
    for (void* const& base : bases) parameters.push_back(const_cast<void**>(&base));
    return OPMUX_CU(cuLaunchKernel, function.get(), groups, 1, 1, kLanes, 1, 1, 0, stream_.get(),
                    parameters.data(), nullptr);
  }

  absl::Status Multiply(const Gemm& gemm) override {
    OPMUX_RETURN_IF_ERROR(context_->Enter());
    if (blas_ == nullptr) OPMUX_RETURN_IF_ERROR(StartBlas());
    static constexpr std::array<float, 2> kFloatFactors = {0, 1};
    static constexpr std::array<double, 2> kDoubleFactors = {0, 1};
    const bool wide = gemm.dtype == Dtype::kF64;
    const auto factor = [wide](bool one) -> const void* {
      if (wide) return &kDoubleFactors[one ? 1 : 0];
      return &kFloatFactors[one ? 1 : 0];
    };
    const auto data = [](const Gemm::Matrix& matrix) {
      return reinterpret_cast<void*>(Pointer(matrix.address));
    };
    const int type = std::array{kRealF32, kRealF64, kRealF16, kRealBF16}.at(Index(gemm.dtype));
    return OPMUX_BLAS(
        cublasGemmStridedBatchedEx, blas_.get(), gemm.a.transpose ? kTransposed : kAsIs,
        gemm.b.transpose ? kTransposed : kAsIs, gemm.m, gemm.n, gemm.k, factor(true), data(gemm.a),
        type, gemm.a.leading, gemm.a.batch_stride, data(gemm.b), type, gemm.b.leading,
        gemm.b.batch_stride, factor(gemm.accumulate), data(gemm.c), type, gemm.c.leading,
        gemm.c.batch_stride, gemm.batches, wide ? kComputeF64 : kComputeF32, kDefaultAlgorithm);
  }

  absl::Status Mark(int mark) override {
    OPMUX_RETURN_IF_ERROR(context_->Enter());
    while (mark >= std::ssize(marks_)) {
      void* event = nullptr;
      OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuEventCreate, &event, 0));
      marks_.push_back(context_->Own(event, api.cuEventDestroy_v2));
    }
    return OPMUX_CU(cuEventRecord, marks_[mark].get(), stream_.get());
  }

  absl::Status WaitFor(int mark) override {
    OPMUX_RETURN_IF_ERROR(context_->Enter());
    return Fatal(OPMUX_CU(cuEventSynchronize, marks_[mark].get()));
  }

  absl::StatusOr<Duration> Between(int reached, int reached_later) override {
    OPMUX_RETURN_IF_ERROR(context_->Enter());
    float milliseconds = 0;
    OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuEventElapsedTime, &milliseconds, marks_[reached].get(),
                                   marks_[reached_later].get()));
    return std::chrono::duration_cast<Duration>(
        std::chrono::duration<float, std::milli>(milliseconds));
  }

  absl::Status Finish() override {
    OPMUX_RETURN_IF_ERROR(context_->Enter());
    return Fatal(OPMUX_CU(cuStreamSynchronize, stream_.get()));
  }

 private:
  // A handle for each stream, because cuBLAS promises the same bits only then. Its default math
  // mode leaves TF32 off.
  absl::Status StartBlas() {
    void* handle = nullptr;
    OPMUX_RETURN_IF_ERROR(OPMUX_BLAS(cublasCreate_v2, &handle));
    std::shared_ptr<void> blas = context_->Own(handle, api.cublasDestroy_v2);
    OPMUX_RETURN_IF_ERROR(OPMUX_BLAS(cublasSetStream_v2, handle, stream_.get()));
    OPMUX_RETURN_IF_ERROR(OPMUX_BLAS(cublasSetMathMode, handle, kFullPrecision));
    blas_ = std::move(blas);
    return absl::OkStatus();
  }

  std::shared_ptr<Context> context_;
  std::shared_ptr<void> pinned_;
  std::shared_ptr<void> stream_;
  std::shared_ptr<void> blas_;
  std::vector<std::shared_ptr<void>> marks_;
};

class CudaDriver final : public Driver {
 public:
  static absl::StatusOr<std::unique_ptr<Driver>> Open(int ordinal, bool exclusive_too) {
    int device = 0;
    std::array<char, 256> name = {};
    size_t bytes = 0;
    int major = 0;
    int minor = 0;
    int mode = 0;
    OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuDeviceGet, &device, ordinal));
    OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuDeviceGetName, name.data(), name.size() - 1, device));
    OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuDeviceTotalMem_v2, &bytes, device));
    OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuDeviceGetAttribute, &major, kMajorVersion, device));
    OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuDeviceGetAttribute, &minor, kMinorVersion, device));
    OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuDeviceGetAttribute, &mode, kComputeMode, device));
    if (mode != kSharedMode && !exclusive_too) {
      return absl::FailedPreconditionError(
          "its compute mode lets only one process use it; --devices=cuda takes it even so");
    }
    auto driver = std::make_unique<CudaDriver>();
    driver->device_ = device;
    driver->capability_ = 10 * major + minor;
    const auto memory = static_cast<int64_t>(bytes);
    driver->info_ = {Backend::kCuda, absl::StrCat(name.data(), ", sm_", driver->capability_),
                     memory, /*has_blas=*/true};
    // A toolkit that does not suit the card shows now, not at the first request.
    OPMUX_RETURN_IF_ERROR(
        CompileCuda(R"(extern "C" __global__ void run() {})", driver->capability_).status());
    return driver;
  }

  const Info& info() const override { return info_; }

  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    OPMUX_RETURN_IF_ERROR(Activate());
    return AllocateInContext(bytes);
  }

  absl::StatusOr<Function> Compile(const std::string& source) override {
    OPMUX_ASSIGN_OR_RETURN(const std::string image, CompileCuda(source, capability_));
    OPMUX_RETURN_IF_ERROR(Activate());
    OPMUX_RETURN_IF_ERROR(context_->Enter());
    void* handle = nullptr;
    OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuModuleLoadData, &handle, image.c_str()));
    const std::shared_ptr<void> module = context_->Own(handle, api.cuModuleUnload);
    OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuModuleGetFunction, &handle, module.get(), "run"));
    return Function(module, handle);
  }

  absl::StatusOr<std::unique_ptr<Queue>> MakeQueue(int64_t staging_bytes) override {
    OPMUX_RETURN_IF_ERROR(Activate());
    return CudaQueue::Make(context_, staging_bytes);
  }

 private:
  // A context takes some of the card's memory, and in EXCLUSIVE_PROCESS mode the whole card. So
  // there is none until work comes. If another process has the card, later work tries again.
  absl::Status Activate() {
    const std::lock_guard lock(activating_);
    if (origin_ != nullptr) return absl::OkStatus();
    if (context_ == nullptr) {
      void* handle = nullptr;
      if (const absl::Status status = OPMUX_CU(cuDevicePrimaryCtxRetain, &handle, device_);
          !status.ok()) {
        return absl::ResourceExhaustedError(
            absl::StrCat(status.message(), "; another process may have the card to itself"));
      }
      context_ = std::make_shared<Context>(device_, handle);
    }
    OPMUX_ASSIGN_OR_RETURN(origin_, AllocateInContext(1));
    return absl::OkStatus();
  }

  // There is one address space, so every address can count from the same base.
  absl::StatusOr<Memory> AllocateInContext(int64_t bytes) {
    OPMUX_RETURN_IF_ERROR(context_->Enter());
    uint64_t pointer = 0;
    OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuMemAlloc_v2, &pointer, bytes));
    const uint64_t base = origin_ != nullptr ? Pointer(*origin_) : pointer;
    return context_->Own(
        new Address{reinterpret_cast<void*>(base), static_cast<int64_t>(pointer - base),
                    reinterpret_cast<void*>(pointer)},
        [](const Address* address) {
          api.cuMemFree_v2(Pointer(*address));
          delete address;
        });
  }

  int device_ = 0;
  int capability_ = 0;
  Info info_;

  std::mutex activating_;  // Guards the rest until both are set. They do not change after that.
  std::shared_ptr<Context> context_;
  Memory origin_;
};

// Reads one of a program's results, with the two functions that give its size and its bytes.
absl::StatusOr<std::string> Fetch(void* program, int (*size_of)(void*, size_t*),
                                  int (*get)(void*, char*)) {
  size_t size = 0;
  OPMUX_RETURN_IF_ERROR(CheckNvrtc("sizing a result", size_of(program, &size)));
  std::string bytes(size, '\0');
  OPMUX_RETURN_IF_ERROR(CheckNvrtc("reading a result", get(program, bytes.data())));
  return bytes;
}

// The highest that NVRTC knows and the card can run.
absl::StatusOr<int> NearestCapability(int capability) {
  int count = 0;
  OPMUX_RETURN_IF_ERROR(OPMUX_NVRTC(nvrtcGetNumSupportedArchs, &count));
  std::vector<int> known(count);
  OPMUX_RETURN_IF_ERROR(OPMUX_NVRTC(nvrtcGetSupportedArchs, known.data()));
  std::erase_if(known, [capability](int each) { return each > capability; });
  if (!known.empty()) return std::ranges::max(known);
  return absl::FailedPreconditionError(
      absl::StrCat("this NVRTC has dropped sm_", capability, "; use an older CUDA toolkit"));
}

}  // namespace

absl::StatusOr<std::string> CompileCuda(const std::string& source, int capability) {
  OPMUX_RETURN_IF_ERROR(LoadNvrtc());
  OPMUX_ASSIGN_OR_RETURN(const int nearest, NearestCapability(capability));
  const bool exact = nearest == capability;
  void* program = nullptr;
  OPMUX_RETURN_IF_ERROR(
      OPMUX_NVRTC(nvrtcCreateProgram, &program, source.c_str(), "opmux.cu", 0, nullptr, nullptr));
  const absl::Cleanup destroy = [&program] { api.nvrtcDestroyProgram(&program); };
  const std::string target =
      absl::StrCat("--gpu-architecture=", exact ? "sm_" : "compute_", nearest);
  std::vector<const char*> options = {target.c_str(),    "--fmad=false",     "--ftz=false",
                                      "--prec-div=true", "--prec-sqrt=true", "--disable-warnings"};
  std::pair<int, int> version;
  OPMUX_RETURN_IF_ERROR(OPMUX_NVRTC(nvrtcVersion, &version.first, &version.second));
  if (version >= std::pair(12, 9)) options.push_back("--no-cache");  // It would write to the disk.
  const absl::Status compiled =
      OPMUX_NVRTC(nvrtcCompileProgram, program, static_cast<int>(options.size()), options.data());
  if (!compiled.ok()) {
    OPMUX_ASSIGN_OR_RETURN(const std::string log,
                           Fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog));
    return absl::InternalError(absl::StrCat(compiled.message(), ": ", log.c_str()));
  }
  return exact ? Fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
               : Fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX);
}

absl::StatusOr<Drivers> OpenCuda(bool exclusive_too) {
  OPMUX_RETURN_IF_ERROR(LoadDriver());
  OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuInit, 0));
  OPMUX_RETURN_IF_ERROR(LoadNvrtc());
  OPMUX_RETURN_IF_ERROR(LoadBlas());
  int count = 0;
  OPMUX_RETURN_IF_ERROR(OPMUX_CU(cuDeviceGetCount, &count));
  Drivers drivers;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    drivers.push_back(CudaDriver::Open(ordinal, exclusive_too));
  }
  return drivers;
}

}  // namespace opmux::gpu

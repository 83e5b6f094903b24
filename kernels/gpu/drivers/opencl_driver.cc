#include "kernels/gpu/drivers/opencl_driver.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <algorithm>
#include <mutex>

#include "absl/strings/match.h"
#include "kernels/core/shared_library.h"
#include "kernels/core/status.h"

namespace opmux::gpu {
namespace {

// clang-format off
#define OPMUX_OPENCL_FUNCTIONS(X)                                                                  \
  X(clGetPlatformIDs) X(clGetDeviceIDs) X(clGetDeviceInfo) X(clCreateContext) X(clReleaseContext)  \
  X(clCreateCommandQueue) X(clReleaseCommandQueue) X(clCreateBuffer) X(clReleaseMemObject)         \
  X(clCreateProgramWithSource) X(clBuildProgram) X(clGetProgramBuildInfo) X(clReleaseProgram)      \
  X(clCreateKernel) X(clSetKernelArg) X(clReleaseKernel) X(clEnqueueNDRangeKernel)                 \
  X(clEnqueueWriteBuffer) X(clEnqueueReadBuffer) X(clEnqueueMapBuffer) X(clEnqueueUnmapMemObject)  \
  X(clEnqueueMarkerWithWaitList) X(clWaitForEvents) X(clGetEventProfilingInfo) X(clReleaseEvent)   \
  X(clFlush)
// clang-format on

struct OpenClApi {
#define OPMUX_DECLARE(name) decltype(&::name) name;
  OPMUX_OPENCL_FUNCTIONS(OPMUX_DECLARE)
#undef OPMUX_DECLARE
} cl;

absl::Status LoadApi() {
  OPMUX_ASSIGN_OR_RETURN(SharedLibrary library, SharedLibrary::Open({"libOpenCL.so.1"}));
#define OPMUX_BIND(name) library.Bind(#name, cl.name);
  OPMUX_OPENCL_FUNCTIONS(OPMUX_BIND)
#undef OPMUX_BIND
  return library.status();
}

absl::Status CheckCl(const char* call, cl_int error) {
  if (error == CL_SUCCESS) return absl::OkStatus();
  const std::string message = absl::StrCat(call, " gave OpenCL error ", error);
  switch (error) {
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
    case CL_OUT_OF_RESOURCES:
    case CL_INVALID_BUFFER_SIZE:
      return absl::ResourceExhaustedError(message);
    case CL_DEVICE_NOT_AVAILABLE:
    case CL_INVALID_COMMAND_QUEUE:
    case CL_INVALID_CONTEXT:
      return absl::DataLossError(message);
    default:
      return absl::InternalError(message);
  }
}

#define OPMUX_CL(name, ...) CheckCl(#name, cl.name(__VA_ARGS__))

// Calls a function that creates an object, whose last parameter takes the error.
template <class T, class Create, class... Arguments>
absl::StatusOr<std::shared_ptr<T>> Make(const char* call, Create create, cl_int (*release)(T*),
                                        Arguments... arguments) {
  cl_int error = CL_SUCCESS;
  T* object = create(arguments..., &error);
  OPMUX_RETURN_IF_ERROR(CheckCl(call, error));
  return std::shared_ptr<T>(object, release);
}

#define OPMUX_CL_MAKE(create, release, ...) Make(#create, cl.create, cl.release, __VA_ARGS__)

template <class T>
T Property(cl_device_id device, cl_device_info name) {
  T value = {};
  cl.clGetDeviceInfo(device, name, sizeof value, &value, nullptr);
  return value;
}

// Calls query(size, value, size_needed) twice, as OpenCL has it for text of unknown length.
template <class Query>
std::string Text(Query query) {
  size_t size = 0;
  query(0, nullptr, &size);
  std::vector<char> text(size + 1);
  query(size, text.data(), nullptr);
  return text.data();
}

std::string TextProperty(cl_device_id device, cl_device_info name) {
  return Text(std::bind_front(cl.clGetDeviceInfo, device, name));
}

struct Compiled {
  std::mutex mutex;  // Held from setting its arguments until it is enqueued.
  std::shared_ptr<_cl_kernel> kernel;
};

class OpenClQueue final : public Queue {
 public:
  OpenClQueue(std::shared_ptr<_cl_command_queue> queue, std::shared_ptr<_cl_mem> pinned,
              void* mapped)
      : queue_(std::move(queue)), pinned_(std::move(pinned)), mapped_(mapped) {}

  ~OpenClQueue() override {
    cl.clEnqueueUnmapMemObject(queue_.get(), pinned_.get(), mapped_, 0, nullptr, nullptr);
    Finish().IgnoreError();
  }

  std::byte* staging() override { return static_cast<std::byte*>(mapped_); }

  absl::Status Write(Address to, const std::byte* staged, int64_t bytes) override {
    return OPMUX_CL(clEnqueueWriteBuffer, queue_.get(), static_cast<cl_mem>(to.base), CL_FALSE,
                    to.offset, bytes, staged, 0, nullptr, nullptr);
  }

  absl::Status Read(std::byte* staged, Address from, int64_t bytes) override {
    return OPMUX_CL(clEnqueueReadBuffer, queue_.get(), static_cast<cl_mem>(from.base), CL_FALSE,
                    from.offset, bytes, staged, 0, nullptr, nullptr);
  }

  absl::Status Launch(const Function& function, int64_t groups, Address table,
                      absl::Span<void* const> bases) override {
    Compiled& compiled = *static_cast<Compiled*>(function.get());
    const std::lock_guard lock(compiled.mutex);
    cl_kernel kernel = compiled.kernel.get();
    OPMUX_RETURN_IF_ERROR(OPMUX_CL(clSetKernelArg, kernel, 0, sizeof(cl_mem), &table.base));
    OPMUX_RETURN_IF_ERROR(OPMUX_CL(clSetKernelArg, kernel, 1, sizeof(cl_long), &table.offset));
    for (cl_uint i = 0; i < bases.size(); ++i) {
      OPMUX_RETURN_IF_ERROR(OPMUX_CL(clSetKernelArg, kernel, i + 2, sizeof(cl_mem), &bases[i]));
    }
    const size_t local = kLanes;
    const size_t global = groups * local;
    return OPMUX_CL(clEnqueueNDRangeKernel, queue_.get(), kernel, 1, nullptr, &global, &local, 0,
                    nullptr, nullptr);
  }

  absl::Status Multiply(const Gemm& /*gemm*/) override {
    return absl::UnimplementedError("OpenCL has no BLAS");
  }

  absl::Status Mark(int mark) override {
    if (mark >= std::ssize(marks_)) marks_.resize(mark + 1);
    return Set(marks_[mark]);
  }

  absl::Status WaitFor(int mark) override { return Await(marks_[mark]); }

  absl::StatusOr<Duration> Between(int reached, int reached_later) override {
    std::array<cl_ulong, 2> times = {};
    for (cl_ulong* time = times.data(); const int mark : {reached, reached_later}) {
      OPMUX_RETURN_IF_ERROR(OPMUX_CL(clGetEventProfilingInfo, marks_[mark].get(),
                                     CL_PROFILING_COMMAND_END, sizeof *time, time, nullptr));
      ++time;
    }
    return std::chrono::nanoseconds(times[1] - std::min(times[0], times[1]));
  }

  // clFinish would not report a command that failed, and would wait for other streams too.
  absl::Status Finish() override {
    Event end;
    OPMUX_RETURN_IF_ERROR(Set(end));
    return Await(end);
  }

 private:
  struct ReleaseEvent {
    void operator()(cl_event event) const { cl.clReleaseEvent(event); }
  };
  using Event = std::unique_ptr<_cl_event, ReleaseEvent>;

  absl::Status Set(Event& mark) {
    cl_event event = nullptr;
    OPMUX_RETURN_IF_ERROR(OPMUX_CL(clEnqueueMarkerWithWaitList, queue_.get(), 0, nullptr, &event));
    mark.reset(event);
    return OPMUX_CL(clFlush, queue_.get());
  }

  // Once a command has ended abnormally, the specification leaves its context undefined.
  static absl::Status Await(const Event& mark) {
    cl_event event = mark.get();
    const absl::Status status = OPMUX_CL(clWaitForEvents, 1, &event);
    return status.ok() ? status : absl::DataLossError(status.message());
  }

  std::shared_ptr<_cl_command_queue> queue_;
  std::shared_ptr<_cl_mem> pinned_;
  void* mapped_;
  std::vector<Event> marks_;
};

class OpenClDriver final : public Driver {
 public:
  static absl::StatusOr<std::unique_ptr<Driver>> Open(cl_device_id device) {
    auto driver = std::make_unique<OpenClDriver>();
    driver->device_ = device;
    driver->info_ = {Backend::kOpenCl, TextProperty(device, CL_DEVICE_NAME),
                     Property<cl_long>(device, CL_DEVICE_GLOBAL_MEM_SIZE)};
    if (const char* lack = Lack(device)) {
      return absl::FailedPreconditionError(
          absl::StrCat(driver->info_.description, " lacks ", lack));
    }
    OPMUX_ASSIGN_OR_RETURN(driver->context_, OPMUX_CL_MAKE(clCreateContext, clReleaseContext,
                                                           nullptr, 1, &device, nullptr, nullptr));
    OPMUX_ASSIGN_OR_RETURN(
        driver->queue_, OPMUX_CL_MAKE(clCreateCommandQueue, clReleaseCommandQueue,
                                      driver->context_.get(), device, CL_QUEUE_PROFILING_ENABLE));
    return driver;
  }

  const Info& info() const override { return info_; }

  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    OPMUX_ASSIGN_OR_RETURN(auto buffer, MakeBuffer(CL_MEM_READ_WRITE, bytes));
    return Memory(new Address{buffer.get(), 0, buffer.get()},
                  [buffer](const Address* address) { delete address; });
  }

  absl::StatusOr<Function> Compile(const std::string& source) override {
    const char* text = source.c_str();
    OPMUX_ASSIGN_OR_RETURN(const auto program,
                           OPMUX_CL_MAKE(clCreateProgramWithSource, clReleaseProgram,
                                         context_.get(), 1, &text, nullptr));
    const absl::Status built =
        OPMUX_CL(clBuildProgram, program.get(), 1, &device_,
                 "-cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt -w", nullptr, nullptr);
    if (!built.ok()) {
      const std::string log = Text(
          std::bind_front(cl.clGetProgramBuildInfo, program.get(), device_, CL_PROGRAM_BUILD_LOG));
      return absl::Status(built.code(), absl::StrCat(built.message(), ": ", log));
    }
    auto compiled = std::make_shared<Compiled>();
    OPMUX_ASSIGN_OR_RETURN(compiled->kernel,
                           OPMUX_CL_MAKE(clCreateKernel, clReleaseKernel, program.get(), "run"));
    return compiled;
  }

  // All share one command queue: tensors share buffers, and OpenCL does not define what happens
  // when one queue writes to a buffer that another uses.
  absl::StatusOr<std::unique_ptr<Queue>> MakeQueue(int64_t staging_bytes) override {
    OPMUX_ASSIGN_OR_RETURN(auto pinned, MakeBuffer(CL_MEM_ALLOC_HOST_PTR, staging_bytes));
    cl_int error = CL_SUCCESS;
    void* mapped =
        cl.clEnqueueMapBuffer(queue_.get(), pinned.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                              staging_bytes, 0, nullptr, nullptr, &error);
    OPMUX_RETURN_IF_ERROR(CheckCl("clEnqueueMapBuffer", error));
    return std::make_unique<OpenClQueue>(queue_, std::move(pinned), mapped);
  }

 private:
  // What the error bounds need, and OpenCL leaves optional.
  static const char* Lack(cl_device_id device) {
    const auto single = Property<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG);
    if (!absl::StrContains(TextProperty(device, CL_DEVICE_EXTENSIONS), "cl_khr_fp64")) return "f64";
    if ((single & CL_FP_DENORM) == 0) return "subnormal f32";
    if ((single & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) == 0) return "correctly rounded division";
    if (Property<cl_bool>(device, CL_DEVICE_ENDIAN_LITTLE) == CL_FALSE)
      return "little-endian order";
    if (Property<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE) < kLanes)
      return "large work groups";
    return nullptr;
  }

  absl::StatusOr<std::shared_ptr<_cl_mem>> MakeBuffer(cl_mem_flags flags, size_t bytes) {
    return OPMUX_CL_MAKE(clCreateBuffer, clReleaseMemObject, context_.get(), flags, bytes, nullptr);
  }

  cl_device_id device_ = nullptr;
  Info info_;
  std::shared_ptr<_cl_context> context_;
  std::shared_ptr<_cl_command_queue> queue_;
};

// Empty on any error: having none is one.
template <class T, class Query>
std::vector<T> List(Query query) {
  cl_uint count = 0;
  if (query(0, nullptr, &count) != CL_SUCCESS) return {};
  std::vector<T> list(count);
  return query(count, list.data(), nullptr) == CL_SUCCESS ? list : std::vector<T>();
}

}  // namespace

absl::StatusOr<Drivers> OpenOpenCl(OpenClFilter filter) {
  static const absl::Status loaded = LoadApi();
  OPMUX_RETURN_IF_ERROR(loaded);
  const std::vector platforms = List<cl_platform_id>(cl.clGetPlatformIDs);
  if (platforms.empty()) return absl::NotFoundError("no OpenCL driver is installed");
  constexpr cl_uint kNvidia = 0x10DE;
  Drivers drivers;
  for (const cl_device_type type : {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_CPU}) {
    if (type == CL_DEVICE_TYPE_CPU && !filter.cpus) break;
    for (cl_platform_id platform : platforms) {
      for (auto* device : List<cl_device_id>(std::bind_front(cl.clGetDeviceIDs, platform, type))) {
        if (filter.nvidia || Property<cl_uint>(device, CL_DEVICE_VENDOR_ID) != kNvidia) {
          drivers.push_back(OpenClDriver::Open(device));
        }
      }
    }
  }
  return drivers;
}

}  // namespace opmux::gpu

#include "server/devices.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "kernels/core/status.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/gpu/drivers/cuda_driver.h"
#include "kernels/gpu/drivers/opencl_driver.h"
#include "kernels/gpu/gpu_device.h"
#include "kernels/gpu/gpu_kernels.h"
#include "kernels/ops/builtin_ops.h"
#include "server/host/logging.h"

namespace opmux {
namespace {

using absl::StrCat;
using host::Log;
using host::Severity;

bool HasNode(const char* path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

// Asking OpenCL loads every driver, and with PoCL all of LLVM, so `auto` looks for a card first. It
// leaves NVIDIA's cards to CUDA, even where that cannot use them.
absl::StatusOr<gpu::Drivers> OpenOpenClGpus() {
  if (HasNode("/dev/dri") || HasNode("/dev/kfd") || HasNode("/dev/dxg")) {
    return gpu::OpenOpenCl({.cpus = false, .nvidia = false});
  }
  return absl::NotFoundError("/dev has no GPU for it");
}

// A device keeps its number whether or not those before it can be used.
absl::Status AddGpus(Backend backend, absl::StatusOr<gpu::Drivers> drivers, int64_t memory_budget,
                     Hardware& hardware) {
  OPMUX_RETURN_IF_ERROR(drivers.status());
  absl::Status outcome = absl::NotFoundError("it has no device that opmux can use");
  for (size_t i = 0; i < drivers->size(); ++i) {
    const std::string name = StrCat(Name(backend), ":", i);
    absl::StatusOr<std::unique_ptr<gpu::Driver>>& driver = (*drivers)[i];
    if (!driver.ok()) {
      Log(Severity::kWarning, StrCat(name, " is not used: ", driver.status().message()));
      continue;
    }
    const auto log_failure = [name](const absl::Status& cause) {
      Log(Severity::kError,
          StrCat(name, " has failed until the daemon restarts: ", cause.message()));
    };
    const Accelerator& gpu = *hardware.gpus.emplace_back(
        gpu::MakeGpuDevice(*std::move(driver), {name, memory_budget, log_failure}));
    Log(Severity::kInfo, StrCat(name, ": ", gpu.description(), "; memory budget: ",
                                FormatBytes(static_cast<double>(gpu.memory_limit()))));
    outcome = absl::OkStatus();
  }
  return outcome;
}

}  // namespace

absl::StatusOr<Hardware> Hardware::Start(const DeviceOptions& options, int threads,
                                         Registry& registry) {
  std::vector<absl::string_view> kinds;
  for (const std::string& entry : options.kinds) {
    const absl::string_view kind = kinds.emplace_back(absl::StripAsciiWhitespace(entry));
    if (kind != "auto" && kind != "cpu" && kind != "cuda" && kind != "opencl") {
      return Invalid("--devices: there is no kind ", Quote(kind),
                     "; use auto, cpu, cuda or opencl");
    }
  }
  const absl::StatusOr<cpu::Target> target = cpu::ParseTarget(options.cpu_target);
  if (!target.ok()) return WithContext(target.status(), "--cpu_target");
  const std::vector<OpDef> ops = BuiltinOps();
  OPMUX_RETURN_IF_ERROR(registry.Register(ops, cpu::CpuKernels(*target, ops)));
  Hardware hardware = {cpu::MakeCpuDevice(*target, threads)};

  for (const Backend backend : {Backend::kCuda, Backend::kOpenCl}) {
    const bool named = std::ranges::count(kinds, Name(backend)) > 0;
    if (!named && std::ranges::count(kinds, "auto") == 0) continue;
    const auto open = [&] {
      if (backend == Backend::kCuda) return gpu::OpenCuda(/*exclusive_too=*/named);
      return named ? gpu::OpenOpenCl() : OpenOpenClGpus();
    };
    const absl::Status status = AddGpus(backend, open(), options.gpu_memory_budget, hardware);
    if (status.ok()) {
      OPMUX_RETURN_IF_ERROR(registry.Register({}, gpu::GpuKernels(backend, ops)));
    } else if (named) {
      return WithContext(status, StrCat("--devices: ", Quote(Name(backend)), " is absent"));
    } else {
      const bool missed = backend == Backend::kCuda && HasNode("/dev/nvidiactl");
      Log(missed ? Severity::kWarning : Severity::kInfo,
          StrCat(Name(backend), " is not used: ", status.message()));
    }
  }
  return hardware;
}

Devices Hardware::devices() const {
  Devices devices = {cpu.get()};
  for (const auto& gpu : gpus) devices.gpus.push_back(gpu.get());
  return devices;
}

}  // namespace opmux

#include "server/engine/placement.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "kernels/core/status.h"

namespace opmux {
namespace {

bool NamesGpu(absl::string_view binding) {
  uint32_t index = 0;
  return (absl::ConsumePrefix(&binding, "cuda:") || absl::ConsumePrefix(&binding, "opencl:")) &&
         absl::SimpleAtoi(binding, &index);
}

}  // namespace

absl::StatusOr<Device*> Place(absl::string_view binding, Devices devices) {
  if (binding.empty()) return devices.front();
  for (Device* device : devices) {
    const bool named =
        binding == "gpu" ? device->kind() != DeviceKind::kCpu : binding == device->name();
    if (named && device->healthy()) return device;
  }
  if (binding != "gpu" && !NamesGpu(binding)) {
    return Invalid("device ", Quote(binding),
                   R"( is malformed; use "", "cpu", "gpu", "cuda:0" or "opencl:0")");
  }
  const std::string present = absl::StrJoin(devices, ", ", [](std::string* out, Device* device) {
    absl::StrAppend(out, device->name(), device->healthy() ? "" : " (failed)");
  });
  return absl::FailedPreconditionError(
      absl::StrCat("device ", Quote(binding), " is not available; this daemon has ", present));
}

}  // namespace opmux

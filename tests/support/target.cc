#include "tests/support/target.h"

#include <algorithm>
#include <cstdlib>

#include "kernels/core/status.h"
#include "kernels/gpu/drivers/cuda_driver.h"
#include "kernels/gpu/drivers/opencl_driver.h"

namespace opmux::test {

std::optional<std::string> Target::Absence() const {
  if (!gpu) {
    if (std::ranges::count(cpu::SupportedTargets(), cpu) > 0) return std::nullopt;
    return "this CPU lacks " + name();
  }
  if (gpu == Backend::kOpenCl && std::getenv("CI") != nullptr) return std::nullopt;
  const absl::Status status = OpenDriver(*gpu).status();
  if (status.ok()) return std::nullopt;
  return absl::StrCat("no ", name(), " device: ", status.message());
}

absl::StatusOr<std::unique_ptr<gpu::Driver>> OpenDriver(Backend api) {
  OPMUX_ASSIGN_OR_RETURN(gpu::Drivers drivers,
                         api == Backend::kCuda ? gpu::OpenCuda() : gpu::OpenOpenCl());
  const char* chosen = std::getenv("TEST_GPU");
  const size_t index = chosen == nullptr ? 0 : std::stoul(chosen);
  if (index >= drivers.size()) return absl::NotFoundError(absl::StrCat("it has ", drivers.size()));
  return std::move(drivers[index]);
}

}  // namespace opmux::test

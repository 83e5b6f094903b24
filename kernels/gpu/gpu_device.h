// One GPU, on any driver.
#pragma once

#include <functional>

#include "kernels/core/device.h"
#include "kernels/gpu/driver.h"

namespace opmux::gpu {

struct GpuOptions {
  std::string name;
  int64_t memory_budget = 0;  // 0 is a quarter of the card.

  // Called once, with the cause, if the device fails for good.
  std::function<void(const absl::Status&)> on_failure;
};

std::unique_ptr<Accelerator> MakeGpuDevice(std::unique_ptr<Driver> driver, GpuOptions options);

}  // namespace opmux::gpu

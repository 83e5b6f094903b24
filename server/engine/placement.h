// Chooses the device for an op.
#pragma once

#include "kernels/core/device.h"

namespace opmux {

// The CPU comes first.
using Devices = absl::Span<Device* const>;

// `binding` is "", "cpu", "gpu" or a device's name. A bound op runs there or fails.
absl::StatusOr<Device*> Place(absl::string_view binding, Devices devices);

}  // namespace opmux

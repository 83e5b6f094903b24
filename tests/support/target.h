// Where a test runs its ops: on the CPU with one instruction set, or on a GPU.
#pragma once

#include <optional>
#include <ostream>

#include "kernels/cpu/target.h"
#include "kernels/gpu/driver.h"

namespace opmux::test {

struct Target {
  // NOLINTBEGIN(google-explicit-constructor): they are there to convert.
  Target(cpu::Target instructions = cpu::SupportedTargets().back()) : cpu(instructions) {}
  Target(Backend api) : gpu(api) {}
  // NOLINTEND(google-explicit-constructor)

  std::string name() const { return std::string(gpu ? Name(*gpu) : Name(cpu)); }

  // Why this machine cannot run it, if it cannot. In CI, OpenCL is never taken to be absent.
  std::optional<std::string> Absence() const;

  cpu::Target cpu = cpu::Target::kScalar;
  std::optional<Backend> gpu;
};

inline void PrintTo(const Target& target, std::ostream* out) { *out << target.name(); }

// That API's first device, or the one whose number TEST_GPU gives.
absl::StatusOr<std::unique_ptr<gpu::Driver>> OpenDriver(Backend api);

}  // namespace opmux::test

// A pool of hardware that runs kernels: the CPU, or one GPU. Thread-safe. The engine knows devices
// only through this interface, and a device outlives all that it hands out except Buffers.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/core/cancellation.h"
#include "kernels/core/kernel.h"
#include "kernels/core/program.h"

namespace opmux {

enum class Strategy : uint8_t { kScalar, kSimd, kParallel, kSimdParallel, kLookupTable, kGpu };

inline constexpr std::array kStrategyNames = {"scalar",        "simd",         "parallel",
                                              "simd_parallel", "lookup_table", "gpu"};

inline absl::string_view Name(Strategy strategy) {
  return kStrategyNames[static_cast<size_t>(strategy)];
}

// One step's part in a launch. The device fills in `status` and `strategy`.
struct LaunchMember {
  KernelCall call;
  const Cancellation* cancellation = nullptr;
  absl::Status status;
  Strategy strategy = Strategy::kScalar;
};

// One kernel, run for one or more independent steps, perhaps of different requests.
struct Launch {
  const Kernel* kernel = nullptr;
  Backend backend = Backend::kScalar;
  absl::Span<LaunchMember> members;
  bool parallel = false;  // The scheduler expects threads to pay.
};

struct LaunchTime {
  Duration elapsed = {};
  Duration busy = {};  // Summed over threads: what one thread would have needed.
};

class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceKind kind() const = 0;
  virtual const std::string& name() const = 0;  // "cpu", "cuda:0".
  virtual std::string description() const = 0;
  virtual bool healthy() const = 0;
  virtual int threads() const = 0;

  // The share of its capacity that kernels used over the last few seconds.
  virtual double Utilization(Time now) const = 0;

  // Uninitialised and aligned to 64 bytes. Null when the device has no more.
  virtual Buffer Allocate(int64_t bytes) = 0;

  // Hands memory that its allocator holds without need back to the system.
  virtual void Trim() = 0;

  // The program's ElementKernels were registered for this kind of device.
  virtual absl::StatusOr<std::shared_ptr<const Kernel>> Compile(const Program& program) = 0;

  // Returns when all members have ended. One that fails, throws or is cancelled harms no other.
  virtual LaunchTime Run(const Launch& launch) = 0;
};

}  // namespace opmux

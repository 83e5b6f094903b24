// A pool of hardware that runs kernels: the CPU, or one GPU. Thread-safe. The engine knows devices
// only through these interfaces, and a device outlives all that it hands out except Buffers.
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

struct LaunchTime {
  Duration elapsed = {};
  Duration busy = {};  // Summed over threads: what one thread would have needed.
};

// One kernel, run for one or more independent steps, perhaps of different requests.
struct Launch {
  const Kernel* kernel = nullptr;
  Backend backend = Backend::kScalar;
  absl::Span<LaunchMember> members;
  bool parallel = false;  // The scheduler expects threads to pay.
  LaunchTime time;        // The device fills it in.
};

class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceKind kind() const = 0;
  virtual const std::string& name() const = 0;  // "cpu", "cuda:0".
  virtual std::string description() const = 0;

  // Once false, it stays so.
  virtual bool healthy() const = 0;

  // How many threads can work for it at once.
  virtual int threads() const = 0;

  // The share of its capacity that kernels used over the last few seconds.
  virtual double Utilization(Time now) const = 0;

  // The program's ElementKernels were registered for this kind of device. Quick enough for a
  // network thread: a device that needs a compiler runs it at the first launch.
  virtual absl::StatusOr<std::shared_ptr<const Kernel>> Compile(const Program& program) = 0;
};

// The CPU.
class HostDevice : public Device {
 public:
  // Uninitialised and aligned to 64 bytes. Null when there is no more.
  virtual Buffer Allocate(int64_t bytes) = 0;

  // Hands memory that its allocator holds without need back to the system.
  virtual void Trim() = 0;

  // Calls `work`, and counts the calling thread among threads() meanwhile, so that fewer others
  // help with kernels. It first waits, at most so long, for a helper to finish its tile.
  virtual void RunAsWorker(Duration longest_wait, absl::FunctionRef<void()> work) = 0;

  // Returns when all members have ended. One that fails, throws or is cancelled harms no other.
  virtual void Run(Launch& launch) = 0;
};

// Launches that a GPU runs in order, and beside those of its other queues. One thread at a time
// uses it. Destroying it waits.
class LaunchQueue {
 public:
  virtual ~LaunchQueue() = default;

  // The launch, and all that it refers to, must stay as it is until Wait. Kernels are safe on any
  // data, and write all their outputs even when they fail, so a launch may be submitted before it
  // is known whether the one before succeeds. A member that cannot start has its status at once.
  virtual void Submit(Launch& launch) = 0;

  // For the oldest launch that has not been waited for. Returns when it has ended, while the device
  // goes on with later ones. Its buffers are then free, but its status and downloads need Wait.
  virtual void WaitFor(const Launch& launch) = 0;

  // Returns when all launches have ended, and have their statuses and times.
  virtual void Wait() = 0;
};

// Whether it is "", "cpu", "gpu" or the name that some GPU could have.
absl::Status CheckBinding(absl::string_view binding);

enum class Direction : uint8_t { kUpload, kDownload };

// A GPU: it has memory of its own, and works while the host goes on.
class Accelerator : public Device {
 public:
  // Each buffer is aligned to this, and padded to a multiple of it.
  static constexpr int64_t kGranule = 256;

  virtual int64_t memory_limit() const = 0;
  virtual int64_t memory_used() const = 0;  // Without what it keeps for reuse.

  // Uninitialised buffers. Small ones lie side by side, so that one copy can move many, but are
  // freed one by one. A size of 0 gives null.
  virtual absl::Status Allocate(absl::Span<const int64_t> sizes, absl::Span<Buffer> buffers) = 0;

  // Gives back the memory that has not been used since then.
  virtual void Trim(Time idle_since) = 0;

  virtual void DropCompiledKernels() = 0;

  // Copies its one input to its one output, of which one is in host memory.
  virtual std::shared_ptr<const Kernel> TransferKernel(Direction direction) const = 0;

  virtual std::unique_ptr<LaunchQueue> OpenQueue() = 0;
};

}  // namespace opmux

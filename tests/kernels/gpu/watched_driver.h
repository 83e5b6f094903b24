// A driver that shows each call to a test before it passes it on, so that the test can count it,
// hold it up or make it fail.
#pragma once

#include <atomic>
#include <functional>

#include "kernels/gpu/driver.h"

namespace opmux::test {

enum class Call : uint8_t {
  kAllocate,
  kCompile,
  kMakeQueue,
  kWrite,
  kRead,
  kLaunch,
  kMultiply,
  kMark,
  kWaitForMark,
  kWait,
  kCount
};

struct Watch {
  int operator[](Call call) const { return counts[static_cast<size_t>(call)]; }
  void Reset() {
    for (std::atomic<int>& count : counts) count = 0;
  }

  std::array<std::atomic<int>, static_cast<size_t>(Call::kCount)> counts = {};
  std::atomic<int64_t> allocated_bytes = 0;

  // An error takes the call's place, but a wait still waits. Set only while the device is idle.
  std::function<absl::Status(Call)> hook;
  std::function<void(const std::string&)> on_source;

  // Offers a BLAS for f32, which computes on the host as the reference BLAS is specified.
  bool blas = false;
};

// `watch` outlives all that the driver hands out. Without `inner` it is a CUDA driver on which
// every call succeeds, nothing runs, and all memory reads as zeros.
std::unique_ptr<gpu::Driver> Watched(std::unique_ptr<gpu::Driver> inner, Watch& watch);

}  // namespace opmux::test

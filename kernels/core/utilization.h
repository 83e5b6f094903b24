// Measures how busy a device was over the last few seconds. Thread-safe and lock-free.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "kernels/core/cancellation.h"

namespace opmux {

class UtilizationMeter {
 public:
  static constexpr int kWindowSeconds = 5;

  explicit UtilizationMeter(Time start) : start_(start) {}

  // Counts `busy` towards the second in which `now` lies.
  void Add(Time now, Duration busy);

  // Busy time for each unit of elapsed time: 2 when two threads never rested.
  double Load(Time now) const;

 private:
  static constexpr int kBusyBits = 44;

  const Time start_;

  // Each holds a second's number above the nanoseconds counted in it.
  std::array<std::atomic<uint64_t>, kWindowSeconds> slots_ = {};
};

}  // namespace opmux

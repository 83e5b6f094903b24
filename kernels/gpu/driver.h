// All that the GPU pool needs from a vendor's API. A Driver is thread-safe, and what it hands out
// may outlive it.
//
// A failure is RESOURCE_EXHAUSTED when memory ran out, DATA_LOSS when the device is lost for good,
// and anything else when only that call failed.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/cancellation.h"
#include "kernels/core/kernel.h"

namespace opmux::gpu {

// The threads in each work group of every kernel.
inline constexpr int kLanes = 128;

// A place in device memory. Kernels get `base` as an argument and `offset` from a table, so steps
// can share a launch only where their bases agree.
struct Address {
  Address operator+(int64_t bytes) const { return {base, offset + bytes, allocation}; }

  void* base = nullptr;
  int64_t offset = 0;
  const void* allocation = nullptr;  // Tells them apart, since no copy may span two.
};

// Device memory, aligned to 256 bytes and freed with the last copy.
using Memory = std::shared_ptr<const Address>;

// A compiled kernel.
using Function = std::shared_ptr<void>;

// c = a b, or c += a b, for a batch of column-major matrices, as in BLAS. Halves accumulate in f32.
struct Gemm {
  struct Matrix {
    Address address;
    int leading = 1;
    int64_t batch_stride = 0;  // In elements.
    bool transpose = false;
  };

  Dtype dtype;
  int m;
  int n;
  int k;
  int batches;
  Matrix a;
  Matrix b;
  Matrix c;
  bool accumulate;
};

// Commands that run in order while the host goes on. One thread at a time uses it.
class Queue {
 public:
  virtual ~Queue() = default;

  // Pinned host memory, from and to which all copies go.
  virtual std::byte* staging() = 0;
  virtual absl::Status Write(Address to, const std::byte* staged, int64_t bytes) = 0;
  virtual absl::Status Read(std::byte* staged, Address from, int64_t bytes) = 0;

  // The kernel's parameters are the base of `table`, its offset, and then `bases`.
  virtual absl::Status Launch(const Function& function, int64_t groups, Address table,
                              absl::Span<void* const> bases) = 0;

  // Only where the driver has_blas.
  virtual absl::Status Multiply(const Gemm& gemm) = 0;

  // A mark is reached when all earlier commands have ended. Marks have small numbers, and setting
  // one again replaces it.
  virtual absl::Status Mark(int mark) = 0;
  virtual absl::Status WaitFor(int mark) = 0;
  virtual absl::StatusOr<Duration> Between(int reached, int reached_later) = 0;

  // Waits for all commands.
  virtual absl::Status Finish() = 0;
};

class Driver {
 public:
  struct Info {
    Backend backend;
    std::string description;
    int64_t memory_bytes = 0;
    bool has_blas = false;
  };

  virtual ~Driver() = default;

  virtual const Info& info() const = 0;
  virtual absl::StatusOr<Memory> Allocate(int64_t bytes) = 0;

  // The kernel named `run`. It neither contracts multiply-adds nor flushes subnormals, and rounds
  // division and square roots correctly.
  virtual absl::StatusOr<Function> Compile(const std::string& source) = 0;

  virtual absl::StatusOr<std::unique_ptr<Queue>> MakeQueue(int64_t staging_bytes) = 0;
};

// For each device that an API lists: its driver, or why it cannot be used.
using Drivers = std::vector<absl::StatusOr<std::unique_ptr<Driver>>>;

}  // namespace opmux::gpu

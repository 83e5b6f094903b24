// The one renderer. Kernels are written in the C that CUDA and OpenCL share, with macros for the
// rest; source.cc defines those, and the helper functions. No client's text or number ever enters a
// source: shapes, addresses and scalars come from a table when it runs.
#pragma once

#include <string>

#include "kernels/core/kernel.h"

namespace opmux::gpu {

// A kernel, in no dialect yet. A work group that runs `body` has:
//
//   b0, b1, ...  its step's buffers, as byte pointers
//   arg          its step's arguments, as i64
//   report       two i64 that the host can read back, and that start at 0
//   group, lane  its number among its step's groups, and the thread's number in it
struct KernelSource {
  bool operator==(const KernelSource&) const = default;

  template <class H>
  friend H AbslHashValue(H hash, const KernelSource& source) {
    return H::combine(std::move(hash), source.buffers, source.definitions, source.body);
  }

  int buffers = 0;
  std::string definitions;
  std::string body;
};

// A table starts with the number of steps, and for each its first group and where its row is. A row
// holds the report, the offset of each buffer, and the arguments.
inline constexpr int kReportWords = 2;

std::string Render(const KernelSource& source, Backend dialect);

// The C types that hold a dtype in memory, and while computing.
absl::string_view StoredType(Dtype dtype);
absl::string_view ComputeType(Dtype dtype);

// Expressions that convert between those two. Narrowing rounds or wraps.
std::string Widen(Dtype dtype, absl::string_view stored);
std::string Narrow(Dtype dtype, absl::string_view value);

// As the op does, between compute types. Narrow then completes it without rounding twice.
std::string Cast(Dtype from, Dtype to, absl::string_view variable);

// Defines the types `name` and `name`_stored, load_`name`(buffer, i) and store_`name`(buffer, i,
// v).
std::string DefineAccess(absl::string_view name, Dtype dtype);

}  // namespace opmux::gpu

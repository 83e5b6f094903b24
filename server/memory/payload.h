// Where the elements of a request's tensors are: in the request itself, or in shared memory. Two
// requests that differ only in their payloads have the same plan.
#pragma once

#include <vector>

#include "kernels/core/status.h"
#include "kernels/core/tensor.h"

namespace opmux {

// A client's shared memory. It stays mapped for as long as any pointer to this exists.
struct Region {
  std::byte* data;
  uint64_t size;
  bool writable;
  uint64_t file;  // The same for regions that map the same memory.
};

using HeldRegions = absl::InlinedVector<std::shared_ptr<const Region>, 1>;

struct Payload {
  struct Place {
    Buffer data;             // For a span, this is set by Regions::Attach.
    uint64_t data_size = 0;  // The bytes that came in the request itself.

    // The rest describes a span of shared memory.
    bool shared = false;
    uint64_t size = 0;
    uint64_t region = 0;
    uint64_t offset = 0;
    uint64_t file = 0;
    absl::Status fault;
  };

  absl::InlinedVector<Place, 3> inputs;
  std::vector<Place> outputs;  // Up to the last output that goes to shared memory.
  HeldRegions regions;         // Keeps the attached spans valid.
};

inline absl::Status CheckAlignment(uint64_t span_offset, Dtype dtype) {
  if (span_offset % SizeOf(dtype) == 0) return absl::OkStatus();
  return Invalid("its span's offset must be a multiple of ", SizeOf(dtype), " for ", Name(dtype));
}

}  // namespace opmux

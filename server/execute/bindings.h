// The memory that one run of a plan reads and writes, beyond what the plan allocates.
#pragma once

#include <vector>

#include "server/memory/payload.h"
#include "server/plan/plan.h"

namespace opmux {

struct Bindings {
  // Moves the inputs' elements out of an attached payload. Fails if its outputs overlap.
  static absl::StatusOr<Bindings> Take(const Plan& plan, Payload& payload);

  absl::InlinedVector<Buffer, 3> inputs;  // Null, or missing, where the batch itself has one.
  std::vector<std::byte*> spans;          // By output, up to the last that goes to shared memory.
  std::vector<Buffer> kept;               // One for each of the graph's kept_reads.
  std::vector<int> staged_outputs;        // The outputs that cannot be written in place.
  double staged_bytes = 0;
};

}  // namespace opmux

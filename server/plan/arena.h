// Gives each block of memory an offset in one arena, such that two blocks share bytes only if they
// are never in use at the same time.
//
// The results lie together at the start, so that the rest can be freed while the reply is sent.
// Another block may lie in a result's room before that result is written. No block lies across the
// end of the results.
#pragma once

#include <cstdint>

#include "absl/types/span.h"

namespace opmux {

struct ArenaBlock {
  int64_t bytes;  // Above 0.
  int first;      // The launch that writes it.
  int last;       // The last launch that needs it; ignored for a result.
  bool result = false;
  int64_t offset = 0;  // LayOut sets it, to a multiple of 64.
};

struct ArenaSize {
  int64_t result_bytes = 0;
  int64_t work_bytes = 0;
};

// The blocks are in the order of `first`, and their sizes add up to less than 2^62.
ArenaSize LayOut(absl::Span<ArenaBlock> blocks);

}  // namespace opmux

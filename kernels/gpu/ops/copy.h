// The one strided-copy kernel.
#pragma once

#include "kernels/core/layout.h"
#include "kernels/gpu/commands.h"

namespace opmux::gpu {

struct Copy {
  int64_t width;  // Of an element, in bytes.
  int64_t count;
  Address to;
  Strided to_layout;
  Address from;
  Strided from_layout;
  bool independent = false;  // It may share a launch; see Dispatch.
};

void RunCopy(Commands& commands, Copy copy);

// Sets every element to the bytes of `element`.
void RunFill(Commands& commands, const Array& y, int64_t element);

inline Strided Dense(int64_t count) { return {0, Walk(count, 1)}; }

}  // namespace opmux::gpu

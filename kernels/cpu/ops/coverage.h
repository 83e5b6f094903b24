#pragma once

#include <algorithm>

#include "kernels/core/window.h"

namespace opmux::cpu {

// The inputs that one output covers along one dimension of a window that is not spread.
struct Coverage {
  Coverage(const Window& window, int index, int64_t output) {
    const Window::Dim& dim = window.dims[index];
    if (window.adaptive) {
      first = output * dim.in / dim.out;
      count = with_padding = CeilDiv((output + 1) * dim.in, dim.out) - first;
      return;
    }
    const int64_t start = output * dim.stride - dim.before;
    const auto taps_below = [&](int64_t position) {
      const int64_t distance = std::max<int64_t>(position - start, 0);
      return std::min(dim.dilation == 1 ? distance : CeilDiv(distance, dim.dilation), dim.taps);
    };
    step = dim.dilation;
    first_tap = taps_below(0);
    first = start + first_tap * step;
    count = taps_below(dim.in) - first_tap;
    with_padding = taps_below(dim.in + dim.after);
  }

  int64_t first = 0;
  int64_t first_tap = 0;
  int64_t step = 1;
  int64_t count = 0;
  int64_t with_padding = 0;
};

}  // namespace opmux::cpu

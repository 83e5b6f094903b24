// Where the window of a convolution or a pooling lies on its input. The shape rules and the kernels
// of every device share it. A shape rule reports the errors; a kernel sees only what passed.
#pragma once

#include <array>

#include "kernels/core/attrs.h"
#include "kernels/core/shape.h"

namespace opmux {

struct Window {
  // Tap t of output o reads the position o * stride + t * dilation - before. Input element i lies
  // at the position i * spread, and every other position is padding.
  struct Dim {
    // The input that an output's tap reads, or -1 for padding.
    int64_t InputOf(int64_t output, int64_t tap) const {
      int64_t position = output * stride + tap * dilation - before;
      if (spread > 1) position = position % spread == 0 ? position / spread : -1;
      return position >= 0 && position < in ? position : -1;
    }

    int64_t in = 1;
    int64_t out = 1;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t before = 0;
    int64_t after = 0;
    int64_t spread = 1;
  };

  static absl::StatusOr<Window> OfConvolution(ShapeView x, ShapeView weight, const Attrs& attrs);
  static absl::StatusOr<Window> OfPooling(ShapeView x, const Attrs& attrs);

  int64_t inputs() const { return dims[0].in * dims[1].in * dims[2].in; }
  int64_t outputs() const { return dims[0].out * dims[1].out * dims[2].out; }
  int64_t taps() const { return dims[0].taps * dims[1].taps * dims[2].taps; }

  // Whether each output reads just the input at its own place.
  bool IsPointwise() const;

  // Whether it is a convolution's dense 3x3 window that moves in steps of 1.
  bool SuitsWinograd() const;

  std::array<Dim, 3> dims;  // With fewer than three, the first ones have the size 1.
  Shape result;

  // Output o then covers the inputs from floor(o * in / out) to before ceil((o + 1) * in / out).
  bool adaptive = false;
};

}  // namespace opmux

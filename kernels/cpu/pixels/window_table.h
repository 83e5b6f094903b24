// The windows of some neighbouring pixels as the left operand of a product, which reads them where
// they lie: in the image, or in a padded copy of the part that they cover.
#pragma once

#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/pixels/pixel_convolution.h"

namespace opmux::cpu {

class WindowTable {
 public:
  // For `count` pixels of the result from `first` on. Nothing if the window is spread, or if that
  // would take too much of the scratch.
  static std::optional<WindowTable> Make(const Loops& loops, const PixelConvolution& convolution,
                                         int64_t first, int64_t count, Scratch& scratch);

  // Valid until the next call.
  Matrix OfGroup(int64_t group);

 private:
  absl::Span<const float*> rows_;
  const int32_t* offsets_ = nullptr;
  int64_t channels_ = 0;
  int64_t group_ = 0;
};

}  // namespace opmux::cpu

// Windows that keep the channels of f32 images apart: pooling, and the depthwise convolution.
#pragma once

#include "kernels/cpu/pixels/pixel_convolution.h"

namespace opmux::cpu {

// Whether a pooling leaves a long last dimension as it is, which can then be taken as channels.
bool PoolsPixels(const Window& window);

void PoolPixels(const Loops& loops, const Window& window, const float* x, const TensorRef& y,
                bool mean, bool counts_padding, RunContext& context);

}  // namespace opmux::cpu

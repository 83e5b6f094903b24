// A convolution of f32 images with their channels last, as its three algorithms see it. In each, a
// result's sum has an order that follows from the weights' shape alone.
#pragma once

#include "kernels/core/window.h"
#include "kernels/cpu/ops/kernel_table.h"

namespace opmux::cpu {

struct PixelConvolution {
  explicit PixelConvolution(const KernelCall& call)
      : window(*Window::OfConvolution(call.inputs[0].shape(), call.inputs[1].shape(), *call.attrs)),
        images(call.inputs[0].shape()[0]),
        groups(call.attrs->Int("groups")),
        channels(call.inputs[1].shape()[1]),
        filters(call.inputs[1].shape()[0] / groups),
        x(reinterpret_cast<const float*>(call.inputs[0].data)),
        weights(reinterpret_cast<const float*>(call.inputs[1].data)),
        bias(call.inputs.size() == 3 ? reinterpret_cast<const float*>(call.inputs[2].data)
                                     : nullptr),
        y(reinterpret_cast<float*>(call.outputs[0].data)) {}

  int64_t terms() const { return channels * window.taps(); }

  Window window;
  int64_t images;
  int64_t groups;
  int64_t channels;  // Of one group, as are the filters.
  int64_t filters;
  const float* x;
  const float* weights;
  const float* bias;
  float* y;
};

// A product of the windows and the filters, for any call.
extern const KernelFunctions kDirectConvolution;

// For a call with the attribute `winograd`.
extern const KernelFunctions kWinogradConvolution;

// For one filter on each channel, in one or two dimensions that are not spread.
extern const KernelFunctions kDepthwiseConvolution;

}  // namespace opmux::cpu

// A convolution as a matrix product, with a pixel's window in each row on the left, and a filter in
// each column on the right.
#pragma once

#include "kernels/cpu/gemm/product_tiles.h"
#include "kernels/cpu/pixels/pixel_convolution.h"

namespace opmux::cpu {

// Computes the same tile of each group into c. `packed` may be null.
void ConvolveDirectly(const Loops& loops, const PixelConvolution& convolution,
                      const std::byte* packed, const ProductTiles::Tile& tile, float* c,
                      int64_t c_stride, Scratch scratch);

}  // namespace opmux::cpu

// A convolution as a matrix product. Each row on the left is one pixel's window, tap after tap, and
// is gathered only when its turn comes. Each column on the right is a filter.
#pragma once

#include "kernels/cpu/gemm/product_tiles.h"
#include "kernels/cpu/pixels/pixel_convolution.h"

namespace opmux::cpu {

// Computes a tile of one group, which is its `matrix`, into c. `packed` may be null.
void ConvolveDirectly(const Loops& loops, const PixelConvolution& convolution,
                      const std::byte* packed, const ProductTiles::Tile& tile, float* c,
                      int64_t c_stride, Scratch scratch);

}  // namespace opmux::cpu

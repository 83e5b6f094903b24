// Gathers what one tap of a window reads, for a run of outputs, so that SIMD loops can work on it.
#pragma once

#include <algorithm>

#include "kernels/core/window.h"

namespace opmux::cpu {

// A run of one plane's outputs, in row-major order. T is as wide as the elements.
template <class T>
class Unfolder {
 public:
  Unfolder(const Window& window, int64_t first, int64_t count)
      : dims_(window.dims),
        start_{first / dims_[2].out / dims_[1].out, first / dims_[2].out % dims_[1].out,
               first % dims_[2].out},
        count_(count) {}

  // Writes a row of `count` elements, `pitch` apart, for each of that many taps from `tap` on. Taps
  // beyond the window's go on in the next plane.
  void Gather(const T* plane, int64_t tap, int64_t taps, T padding, T* rows, int64_t pitch) const {
    std::array<int64_t, 3> at;
    for (int dim = 2; dim >= 0; --dim) {
      at[dim] = tap % dims_[dim].taps;
      tap /= dims_[dim].taps;
    }
    const int64_t plane_size = dims_[0].in * dims_[1].in * dims_[2].in;
    for (plane += tap * plane_size; taps > 0; --taps, rows += pitch) {
      GatherTap(plane, at, padding, rows);
      int dim = 2;
      while (dim >= 0 && ++at[dim] == dims_[dim].taps) at[dim--] = 0;
      if (dim < 0) plane += plane_size;
    }
  }

 private:
  void GatherTap(const T* plane, const std::array<int64_t, 3>& tap, T padding, T* to) const {
    const Window::Dim across = dims_[2];
    // Along a line, the outputs from `low` to before `high` read no padding.
    const int64_t shift = tap[2] * across.dilation - across.before;
    const auto outputs_below = [&](int64_t position) {
      return across.stride == 1 || position <= 0 ? position : CeilDiv(position, across.stride);
    };
    const int64_t low = outputs_below(-shift);
    const int64_t high = outputs_below(across.in - shift);
    auto [layer, line, column] = start_;
    for (int64_t left = count_; left > 0; column = 0) {
      const int64_t end = std::min(across.out, column + left);
      const int64_t z = dims_[0].InputOf(layer, tap[0]);
      const int64_t y = dims_[1].InputOf(line, tap[1]);
      if (z < 0 || y < 0) {
        to = std::fill_n(to, end - column, padding);
      } else if (const T* from = plane + (z * dims_[1].in + y) * across.in; across.spread > 1) {
        for (int64_t i = column; i < end; ++i) {
          const int64_t x = across.InputOf(i, tap[2]);
          *to++ = x < 0 ? padding : from[x];
        }
      } else {
        const int64_t begin = std::clamp(low, column, end);
        const int64_t stop = std::clamp(high, begin, end);
        to = std::fill_n(to, begin - column, padding);
        if (across.stride == 1 && begin < stop) {
          to = std::copy_n(from + (begin + shift), stop - begin, to);
        } else {
          for (int64_t i = begin; i < stop; ++i) *to++ = from[i * across.stride + shift];
        }
        to = std::fill_n(to, end - stop, padding);
      }
      left -= end - column;
      if (++line < dims_[1].out) continue;
      line = 0;
      ++layer;
    }
  }

  std::array<Window::Dim, 3> dims_;
  std::array<int64_t, 3> start_;
  int64_t count_;
};

}  // namespace opmux::cpu

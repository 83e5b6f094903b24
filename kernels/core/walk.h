// Visits the elements of a tensor in the row-major order of another index space: a broadcast, a
// permutation or a slice of it. A position counts elements of that space, an offset those of the
// tensor. Immutable.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/core/shape.h"

namespace opmux {

class Walk {
 public:
  // Strides may be zero or negative. Dimensions that continue each other are merged.
  Walk(ShapeView shape, ShapeView strides);

  // offset = position * stride, for `count` positions.
  Walk(int64_t count, int64_t stride) : rank_(1) { dims_[0] = {count, stride}; }

  struct Dim {
    int64_t size;
    int64_t stride;
  };
  // The innermost first; never empty.
  absl::Span<const Dim> dims() const { return {dims_.data(), static_cast<size_t>(rank_)}; }
  const Dim& inner() const { return dims_[0]; }

  int64_t Offset(int64_t position) const {
    int64_t offset = 0;
    for (int dim = 0; dim + 1 < rank_; ++dim) {
      offset += position % dims_[dim].size * dims_[dim].stride;
      position /= dims_[dim].size;
    }
    return offset + position * dims_[rank_ - 1].stride;
  }

  // Whether the positions lie in one stretch of the innermost dimension.
  bool InOneRun(int64_t position, int64_t count) const {
    return rank_ == 1 || position % inner().size + count <= inner().size;
  }

  // Calls visit(offset, done, length) for each such stretch, where `done` counts earlier elements.
  template <class Visit>
  void ForEachRun(int64_t position, int64_t count, Visit visit) const;

  // Copies between the tensor and `count` dense elements of `width` bytes.
  void Gather(std::byte* dense, const std::byte* tensor, int64_t width, int64_t position,
              int64_t count) const;
  void Scatter(std::byte* tensor, const std::byte* dense, int64_t width, int64_t position,
               int64_t count) const;

 private:
  int rank_ = 0;
  std::array<Dim, kMaxRank> dims_;
};

// Calls function(T()) with the unsigned integer type of that many bytes.
template <class Function>
void WithWidth(int64_t bytes, Function function) {
  if (bytes == 1) return function(uint8_t{});
  if (bytes == 2) return function(uint16_t{});
  if (bytes == 4) return function(uint32_t{});
  return function(uint64_t{});
}

template <class Visit>
void Walk::ForEachRun(int64_t position, int64_t count, Visit visit) const {
  if (rank_ == 1) return visit(position * inner().stride, int64_t{0}, count);
  const Dim run = inner();
  const Dim row = dims_[1];
  for (int64_t done = 0; done < count;) {
    // Dividing is slow, so only the dimensions beyond the second are found that way.
    const int64_t at = position + done;
    int64_t start = at % run.size;
    int64_t offset = Offset(at - start);
    for (int64_t rows = row.size - at / run.size % row.size; rows > 0 && done < count; --rows) {
      const int64_t length = std::min(run.size - start, count - done);
      visit(offset + start * run.stride, done, length);
      done += length;
      offset += row.stride;
      start = 0;
    }
  }
}

}  // namespace opmux

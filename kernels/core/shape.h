// Shapes of dense row-major tensors, and the arithmetic on them that ops share.
#pragma once

#include <bitset>
#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace opmux {

inline constexpr int kMaxRank = 8;

// Bounds the product of a shape's non-zero sizes, so that no stride or byte count overflows.
inline constexpr int64_t kMaxElements = int64_t{1} << 56;

using Shape = absl::InlinedVector<int64_t, 4>;
using ShapeView = absl::Span<const int64_t>;
using DimSet = std::bitset<kMaxRank>;

// Checks the rank, the signs and kMaxElements. The functions below trust a shape that passed.
absl::Status CheckShape(ShapeView shape);

inline int64_t Elements(ShapeView shape) {
  int64_t elements = 1;
  for (const int64_t size : shape) elements *= size;
  return elements;
}

// "[2,3]".
std::string ToString(ShapeView shape);

// In elements.
Shape RowMajorStrides(ShapeView shape);

// The strides that read a tensor of shape `from` as one of shape `to`: 0 where it repeats.
Shape BroadcastStrides(ShapeView from, ShapeView to);

// NumPy's rule.
absl::StatusOr<Shape> Broadcast(ShapeView a, ShapeView b);

// Counts a negative `dim` from the end. As in PyTorch, a scalar accepts 0 and -1.
absl::StatusOr<int> ResolveDim(int64_t dim, size_t rank);

// Likewise for a list, which may be neither empty nor name a dimension twice.
absl::StatusOr<DimSet> ResolveDims(absl::Span<const int64_t> dims, size_t rank);

// A shape seen as [outer, size, inner] around one dimension.
struct Axis {
  Axis(ShapeView shape, int dim);

  int64_t outer = 1;
  int64_t size = 1;
  int64_t inner = 1;
};

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t RoundUp(int64_t value, int64_t unit) { return CeilDiv(value, unit) * unit; }

}  // namespace opmux

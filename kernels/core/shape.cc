#include "kernels/core/shape.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/core/status.h"

namespace opmux {

absl::Status CheckShape(ShapeView shape) {
  if (shape.size() > kMaxRank) {
    return Invalid("rank ", shape.size(), " is above the limit of ", kMaxRank);
  }
  int64_t product = 1;
  for (const int64_t size : shape) {
    if (size < 0) return Invalid("shape ", ToString(shape), " has a negative size");
    if (__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product) ||
        product > kMaxElements) {
      return Invalid("shape ", ToString(shape), " has too many elements");
    }
  }
  return absl::OkStatus();
}

std::string ToString(ShapeView shape) {
  constexpr size_t kLongest = size_t{2} * kMaxRank;  // Attribute lists of any length come here too.
  return absl::StrCat("[", absl::StrJoin(shape.subspan(0, kLongest), ","),
                      shape.size() > kLongest ? ",...]" : "]");
}

Shape RowMajorStrides(ShapeView shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = stride;
    stride *= shape[dim];
  }
  return strides;
}

Shape BroadcastStrides(ShapeView from, ShapeView to) {
  Shape strides(to.size(), 0);
  int64_t stride = 1;
  for (size_t back = 1; back <= from.size(); ++back) {
    const int64_t size = from[from.size() - back];
    if (size != 1) strides[to.size() - back] = stride;
    stride *= size;
  }
  return strides;
}

absl::StatusOr<Shape> Broadcast(ShapeView a, ShapeView b) {
  const ShapeView longer = a.size() >= b.size() ? a : b;
  const ShapeView shorter = a.size() >= b.size() ? b : a;
  Shape result(longer.begin(), longer.end());
  for (size_t dim = 0; dim < shorter.size(); ++dim) {
    int64_t& size = result[longer.size() - shorter.size() + dim];
    if (size == 1) {
      size = shorter[dim];
    } else if (shorter[dim] != 1 && shorter[dim] != size) {
      return Invalid("shapes ", ToString(a), " and ", ToString(b), " do not broadcast");
    }
  }
  return result;
}

absl::StatusOr<int> ResolveDim(int64_t dim, size_t rank) {
  const int64_t count = std::max<int64_t>(static_cast<int64_t>(rank), 1);
  if (dim < -count || dim >= count) {
    return Invalid("dim ", dim, " is out of range; use ", -count, " to ", count - 1);
  }
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

absl::StatusOr<DimSet> ResolveDims(absl::Span<const int64_t> dims, size_t rank) {
  if (dims.empty()) return Invalid("the list of dimensions is empty; name at least one");
  DimSet set;
  for (const int64_t given : dims) {
    OPMUX_ASSIGN_OR_RETURN(const int dim, ResolveDim(given, rank));
    if (set[dim]) return Invalid("dimension ", dim, " is repeated in ", ToString(dims));
    set[dim] = true;
  }
  return set;
}

Axis::Axis(ShapeView shape, int dim) {
  if (shape.empty()) return;
  outer = Elements(shape.first(dim));
  size = shape[dim];
  inner = Elements(shape.subspan(dim + 1));
}

}  // namespace opmux

#include "kernels/core/geometry.h"

#include <algorithm>

#include "kernels/core/status.h"

namespace opmux {

absl::StatusOr<DimSet> ReducedDims(const Attrs& attrs, size_t rank) {
  if (!attrs.Has("dim")) return DimSet().set();
  if (attrs.Ints("dim").empty()) {
    return Invalid("dim is an empty list; leave it out to reduce over all dimensions");
  }
  return ResolveDims(attrs.Ints("dim"), rank);
}

absl::StatusOr<DimSet> SearchedDims(const Attrs& attrs, size_t rank) {
  if (!attrs.Has("dim")) return DimSet().set();
  return ResolveDims({attrs.Int("dim")}, rank);
}

absl::StatusOr<SliceRange> SliceRange::Of(ShapeView shape, const Attrs& attrs) {
  if (shape.empty()) return Invalid("a scalar has no dimension to slice");
  OPMUX_ASSIGN_OR_RETURN(const int dim, ResolveDim(attrs.Int("dim"), shape.size()));
  const int64_t size = shape[dim];
  if (attrs.Int("step") <= 0) {
    return Invalid("step ", attrs.Int("step"), " is not positive; reverse with flip");
  }
  const int64_t step = std::min(attrs.Int("step"), size + 1);
  const auto bound = [&](absl::string_view name, int64_t absent) {
    const int64_t given = attrs.Has(name) ? attrs.Int(name) : absent;
    return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
  };
  const int64_t start = bound("start", 0);
  const int64_t end = std::max(bound("end", size), start);
  return SliceRange{dim, start, CeilDiv(end - start, step), step};
}

absl::StatusOr<MatmulShape> MatmulShape::Of(ShapeView a, ShapeView b, bool transpose_a,
                                            bool transpose_b) {
  if (a.empty() || b.empty()) {
    return Invalid("shapes ", ToString(a), " and ", ToString(b),
                   " must have rank 1 or more; scale with mul");
  }
  MatmulShape shape;
  shape.k = a.back();
  int64_t k_of_b = b.back();
  if (a.size() >= 2) {
    shape.transpose_a = transpose_a;
    shape.batch_a.assign(a.begin(), a.end() - 2);
    shape.m = a[a.size() - 2];
    if (transpose_a) std::swap(shape.m, shape.k);
  }
  if (b.size() >= 2) {
    shape.transpose_b = transpose_b;
    shape.batch_b.assign(b.begin(), b.end() - 2);
    shape.n = b[b.size() - 2];
    if (!transpose_b) std::swap(shape.n, k_of_b);
  }
  if (shape.k != k_of_b) {
    return Invalid("shapes ", ToString(a), " and ", ToString(b), " have the inner sizes ", shape.k,
                   " and ", k_of_b, ", which must be equal");
  }
  absl::StatusOr<Shape> batch = Broadcast(shape.batch_a, shape.batch_b);
  if (!batch.ok()) return WithContext(batch.status(), "batch dimensions");
  shape.result = shape.batch = *std::move(batch);
  if (a.size() >= 2) shape.result.push_back(shape.m);
  if (b.size() >= 2) shape.result.push_back(shape.n);
  return shape;
}

}  // namespace opmux

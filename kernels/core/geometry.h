// What attributes mean for the ops whose shape rule and kernels, on every device, must agree on it.
// A shape rule reports the errors; a kernel sees only arguments that passed.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/core/attrs.h"
#include "kernels/core/shape.h"

namespace opmux {

// The dimensions that the list attribute `dim` names, or all of them when it is absent.
absl::StatusOr<DimSet> ReducedDims(const Attrs& attrs, size_t rank);

// Likewise when `dim` is a single int.
absl::StatusOr<DimSet> SearchedDims(const Attrs& attrs, size_t rank);

struct SliceRange {
  static absl::StatusOr<SliceRange> Of(ShapeView shape, const Attrs& attrs);

  int dim;
  int64_t start;
  int64_t count;
  int64_t step;
};

// [batch..., m, k] x [batch..., k, n], after transposing and making vectors into matrices.
struct MatmulShape {
  static absl::StatusOr<MatmulShape> Of(ShapeView a, ShapeView b, bool transpose_a,
                                        bool transpose_b);

  Shape batch;
  Shape batch_a;
  Shape batch_b;
  Shape result;
  int64_t m = 1;
  int64_t k = 1;
  int64_t n = 1;
  bool transpose_a = false;
  bool transpose_b = false;
};

}  // namespace opmux

#include "kernels/core/layout.h"

#include "kernels/core/status.h"

namespace opmux {

Strided Permuted(const KernelCall& call) {
  const Shape from = RowMajorStrides(call.inputs[0].shape());
  Shape strides;
  for (const int64_t dim : call.attrs->Ints("dims")) {
    strides.push_back(from[*ResolveDim(dim, from.size())]);
  }
  return {0, Walk(call.outputs[0].shape(), strides)};
}

Strided Flipped(const KernelCall& call) {
  const Shape& shape = call.inputs[0].shape();
  const DimSet dims = *ResolveDims(call.attrs->Ints("dims"), shape.size());
  Shape strides = RowMajorStrides(shape);
  int64_t offset = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (!dims[dim]) continue;
    offset += (shape[dim] - 1) * strides[dim];
    strides[dim] = -strides[dim];
  }
  return {offset, Walk(shape, strides)};
}

Strided Expanded(const KernelCall& call) {
  const Shape& shape = call.outputs[0].shape();
  return {0, Walk(shape, BroadcastStrides(call.inputs[0].shape(), shape))};
}

Strided Sliced(const KernelCall& call) {
  const SliceRange range = *SliceRange::Of(call.inputs[0].shape(), *call.attrs);
  Shape strides = RowMajorStrides(call.inputs[0].shape());
  const int64_t offset = range.start * strides[range.dim];
  strides[range.dim] *= range.step;
  return {offset, Walk(call.outputs[0].shape(), strides)};
}

Padding Padding::Of(const KernelCall& call) {
  const std::vector<int64_t>& pad = call.attrs->Ints("pad");
  Shape kept = call.inputs[0].shape();
  const Shape from_strides = RowMajorStrides(kept);
  const Shape to_strides = RowMajorStrides(call.outputs[0].shape());
  int64_t from_offset = 0;
  int64_t to_offset = 0;
  for (size_t pair = 0; 2 * pair < pad.size(); ++pair) {
    const size_t dim = kept.size() - 1 - pair;
    const int64_t before = pad[2 * pair];
    kept[dim] += std::min<int64_t>(before, 0) + std::min<int64_t>(pad[2 * pair + 1], 0);
    (before < 0 ? from_offset : to_offset) +=
        std::abs(before) * (before < 0 ? from_strides : to_strides)[dim];
  }
  return {
      Elements(kept), {from_offset, Walk(kept, from_strides)}, {to_offset, Walk(kept, to_strides)}};
}

Strided Joined(const KernelCall& call, const TensorRef& input, int64_t before) {
  const TensorRef& y = call.outputs[0];
  const int64_t rows = Axis(y.shape(), *ResolveDim(call.attrs->Int("dim"), y.shape().size())).outer;
  return {before / rows, Walk({rows, input.elements() / rows}, {y.elements() / rows, 1})};
}

Scattering Scattering::Of(const KernelCall& call) {
  const Shape& src = call.inputs[2].shape();
  const int dim = DimOf(call);
  Shape starts = src;
  if (!starts.empty()) starts[dim] = 1;
  const auto lines_of = [&](const Shape& strides) {
    return Lines{Walk(starts, strides), strides.empty() ? 0 : strides[dim]};
  };
  const auto* name = std::ranges::find(kReduceNames, call.attrs->String("reduce"));
  return {.reduce = static_cast<Reduce>(name - kReduceNames.begin()),
          .lines = Elements(starts),
          .length = Axis(src, dim).size,
          .size = Axis(call.inputs[0].shape(), dim).size,
          .y = lines_of(RowMajorStrides(call.inputs[0].shape())),
          .index = lines_of(BroadcastStrides(call.inputs[1].shape(), src)),
          .src = lines_of(RowMajorStrides(src))};
}

MatmulShape ProductShape(const KernelCall& call, bool linear) {
  MatmulShape shape = *MatmulShape::Of(call.inputs[0].shape(), call.inputs[1].shape(),
                                       !linear && call.attrs->Bool("transpose_a"),
                                       linear || call.attrs->Bool("transpose_b"));
  if (Elements(shape.batch_b) == 1 && !shape.transpose_a) {
    shape.m *= Elements(shape.batch);
    shape.batch = shape.batch_a = shape.batch_b = {};
  }
  return shape;
}

absl::Status IndexOutOfRange(int64_t index, int64_t position, int64_t size) {
  return Invalid("index ", index, " at position ", position,
                 " is out of range; it must be 0 or more and below ", size);
}

}  // namespace opmux

// Ops that rearrange elements without computing on them.
#include <algorithm>

#include "kernels/core/geometry.h"
#include "kernels/core/status.h"
#include "kernels/ops/op_table.h"

namespace opmux {
namespace {

using Result = absl::StatusOr<OutputTypes>;

// Replaces a -1 in `sizes` so that they multiply to `elements`.
absl::StatusOr<Shape> FitSizes(const std::vector<int64_t>& sizes, int64_t elements) {
  Shape shape(sizes.begin(), sizes.end());
  const auto free = std::ranges::find(shape, -1);
  if (std::ranges::count(shape, -1) > 1) return Invalid(ToString(sizes), " has more than one -1");
  if (free != shape.end()) *free = 1;
  OPMUX_RETURN_IF_ERROR(CheckShape(shape));
  if (free != shape.end()) {
    if (Elements(shape) == 0) return Invalid("the -1 in ", ToString(sizes), " could be any size");
    *free = elements / Elements(shape);
  }
  if (Elements(shape) != elements) {
    return Invalid(ToString(sizes), " does not fit ", elements, " elements");
  }
  return shape;
}

absl::StatusOr<int> DimOf(const OpCall& call, absl::string_view attr = "dim") {
  return ResolveDim(call.attrs.Int(attr), call.shape(0).size());
}

// `shape` with the dimensions from `first` to `last` replaced by `sizes`.
Shape Splice(const Shape& shape, int first, int last, ShapeView sizes) {
  Shape result(shape.begin(), shape.begin() + first);
  result.insert(result.end(), sizes.begin(), sizes.end());
  result.insert(result.end(), shape.begin() + last + 1, shape.end());
  return result;
}

Result Reshape(const OpCall& call) {
  OPMUX_ASSIGN_OR_RETURN(Shape shape,
                         FitSizes(call.attrs.Ints("shape"), call.inputs[0]->elements()));
  return OneOutput(call.dtype, std::move(shape));
}

Result Flatten(const OpCall& call) {
  const Shape& shape = call.shape(0);
  OPMUX_ASSIGN_OR_RETURN(const int first, DimOf(call, "start_dim"));
  OPMUX_ASSIGN_OR_RETURN(const int last, DimOf(call, "end_dim"));
  if (first > last) return Invalid("start_dim ", first, " comes after end_dim ", last);
  if (shape.empty()) return OneOutput(call.dtype, {1});
  const int64_t merged = Elements(ShapeView(shape).subspan(first, last - first + 1));
  return OneOutput(call.dtype, Splice(shape, first, last, {merged}));
}

Result Unflatten(const OpCall& call) {
  const Shape& shape = call.shape(0);
  if (shape.empty()) return Invalid("a scalar has no dimension to unflatten");
  if (call.attrs.Ints("sizes").empty()) return Invalid("sizes is empty; name at least one");
  OPMUX_ASSIGN_OR_RETURN(const int dim, DimOf(call));
  OPMUX_ASSIGN_OR_RETURN(const Shape sizes, FitSizes(call.attrs.Ints("sizes"), shape[dim]));
  return OneOutput(call.dtype, Splice(shape, dim, dim, sizes));
}

Result Squeeze(const OpCall& call) {
  const Shape& from = call.shape(0);
  DimSet dims = DimSet().set();
  if (call.attrs.Has("dim")) {
    OPMUX_ASSIGN_OR_RETURN(dims, ResolveDims(call.attrs.Ints("dim"), from.size()));
  }
  Shape shape;
  for (size_t dim = 0; dim < from.size(); ++dim) {
    if (!dims[dim] || from[dim] != 1) shape.push_back(from[dim]);
  }
  return OneOutput(call.dtype, std::move(shape));
}

Result WithNewDim(const OpCall& call, int64_t size) {
  const Shape& shape = call.shape(0);
  OPMUX_ASSIGN_OR_RETURN(const int dim, ResolveDim(call.attrs.Int("dim"), shape.size() + 1));
  return OneOutput(call.dtype, Splice(shape, dim, dim - 1, {size}));
}

Result Permute(const OpCall& call) {
  const Shape& from = call.shape(0);
  const std::vector<int64_t>& dims = call.attrs.Ints("dims");
  if (dims.size() != from.size()) {
    return Invalid("dims ", ToString(dims), " must name each dimension of ", ToString(from));
  }
  if (!dims.empty()) OPMUX_RETURN_IF_ERROR(ResolveDims(dims, from.size()).status());
  Shape shape;
  for (const int64_t dim : dims) shape.push_back(from[*ResolveDim(dim, from.size())]);
  return OneOutput(call.dtype, std::move(shape));
}

Result Flip(const OpCall& call) {
  OPMUX_RETURN_IF_ERROR(ResolveDims(call.attrs.Ints("dims"), call.shape(0).size()).status());
  return OneOutput(call.dtype, call.shape(0));
}

Result Expand(const OpCall& call) {
  const Shape& from = call.shape(0);
  const std::vector<int64_t>& wanted = call.attrs.Ints("shape");
  Shape shape(wanted.begin(), wanted.end());
  bool fits = shape.size() >= from.size();
  for (size_t dim = 0; fits && dim < from.size(); ++dim) {
    int64_t& size = shape[shape.size() - from.size() + dim];
    if (size == -1) size = from[dim];
    fits = size == from[dim] || from[dim] == 1;
  }
  if (!fits) return Invalid("shape ", ToString(from), " does not expand to ", ToString(wanted));
  return OneOutput(call.dtype, std::move(shape));
}

Result Pad(const OpCall& call) {
  Shape shape = call.shape(0);
  const std::vector<int64_t>& pad = call.attrs.Ints("pad");
  if (pad.size() % 2 != 0 || pad.size() > 2 * shape.size()) {
    return Invalid("pad ", ToString(pad), " must hold a pair for each of up to ", shape.size(),
                   " dimensions, the last one first");
  }
  for (size_t pair = 0; 2 * pair < pad.size(); ++pair) {
    int64_t& size = shape[shape.size() - 1 - pair];
    const auto [low, high] = std::minmax(pad[2 * pair], pad[2 * pair + 1]);
    if (high > kMaxElements) return Invalid("pad ", ToString(pad), " is too large");
    if (low < -size || size + low + std::min<int64_t>(high, 0) < 0) {
      return Invalid("pad ", ToString(pad), " cuts more than ", ToString(call.shape(0)), " has");
    }
    size += low + high;
  }
  return OneOutput(call.dtype, std::move(shape));
}

Result Cat(const OpCall& call) {
  Shape shape = call.shape(0);
  if (shape.empty()) return Invalid("scalars have no dimension to join along; use stack");
  OPMUX_ASSIGN_OR_RETURN(const int dim, DimOf(call));
  int64_t total = 0;
  for (const TensorType* input : call.inputs) {
    if (input->shape.size() == shape.size()) shape[dim] = input->shape[dim];
    if (input->shape != shape) {
      return Invalid("shapes ", ToString(call.shape(0)), " and ", ToString(input->shape),
                     " may differ only in dimension ", dim);
    }
    total = std::min(total + shape[dim], kMaxElements + 1);
  }
  shape[dim] = total;
  return OneOutput(call.dtype, std::move(shape));
}

Result Stack(const OpCall& call) {
  for (const TensorType* input : call.inputs) {
    if (input->shape != call.shape(0)) {
      return Invalid("shapes ", ToString(call.shape(0)), " and ", ToString(input->shape),
                     " must be equal");
    }
  }
  return WithNewDim(call, static_cast<int64_t>(call.inputs.size()));
}

Result Slice(const OpCall& call) {
  OPMUX_ASSIGN_OR_RETURN(const SliceRange range, SliceRange::Of(call.shape(0), call.attrs));
  return OneOutput(call.dtype, Splice(call.shape(0), range.dim, range.dim, {range.count}));
}

}  // namespace

void AddShapeOps(OpTable& table) {
  const auto copy = [&](const char* name, ShapeRule rule, const char* doc) {
    return table.Add(name, kAnyDtype, Complexity::kSimple, doc)
        .Rule(std::move(rule))
        .Work([](const OpCall&) { return 2.0; });
  };
  const auto view = [&](const char* name, ShapeRule rule, const char* doc) {
    return copy(name, std::move(rule), doc).Kind(OpKind::kView).Work([](const OpCall&) {
      return 0.0;
    });
  };

  table.Category("shape");
  view("reshape", Reshape, "The same elements under another shape.")
      .Required("shape", AttrType::kIntList, "The new shape; one size may be -1.");
  view("flatten", Flatten, "Merges a range of dimensions.")
      .Int("start_dim", 0, "The first dimension to merge.")
      .Int("end_dim", -1, "The last dimension to merge.");
  view("unflatten", Unflatten, "Splits one dimension.")
      .Required("dim", AttrType::kInt, "The dimension to split.")
      .Required("sizes", AttrType::kIntList, "Its parts; one may be -1.");
  view("squeeze", Squeeze, "Drops dimensions of size 1.")
      .Optional("dim", AttrType::kIntList, "The dimensions to consider; all when absent.");
  view(
      "unsqueeze", [](const OpCall& call) { return WithNewDim(call, 1); },
      "Inserts a dimension of size 1.")
      .Required("dim", AttrType::kInt, "Its place in the result.");
  copy("permute", Permute, "Reorders the dimensions.")
      .Required("dims", AttrType::kIntList, "For each dimension of the result, the one of x.");
  copy("flip", Flip, "Reverses dimensions.")
      .Required("dims", AttrType::kIntList, "The dimensions to reverse.");
  copy("expand", Expand, "Broadcasts to a shape.")
      .Required("shape", AttrType::kIntList, "The new shape; -1 keeps a size.");
  copy("pad", Pad, "Adds a constant border; a negative amount cuts.")
      .Required("pad", AttrType::kIntList, "Before and after, for the last dimension first.")
      .Float("value", 0, "What the border holds, converted as by cast.");
  copy("cat", Cat, "Joins tensors along a dimension that they have.")
      .Inputs({"tensors..."})
      .Int("dim", 0, "The dimension to join along.");
  copy("stack", Stack, "Joins tensors of one shape along a new dimension.")
      .Inputs({"tensors..."})
      .Int("dim", 0, "The place of the new dimension.");
  copy("slice", Slice, "x[start:end:step] along one dimension, as in Python.")
      .Int("dim", 0, "The dimension to slice.")
      .Optional("start", AttrType::kInt, "The first index; 0 when absent.")
      .Optional("end", AttrType::kInt, "The index to stop before; the size when absent.")
      .Int("step", 1, "Above 0.");
}

}  // namespace opmux

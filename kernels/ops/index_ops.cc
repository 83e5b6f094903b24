// Ops that pick elements by an index tensor.
#include "kernels/core/layout.h"
#include "kernels/core/status.h"
#include "kernels/ops/op_table.h"

namespace opmux {
namespace {

absl::StatusOr<OutputTypes> IndexSelect(const OpCall& call) {
  Shape shape = call.shape(0);
  if (shape.empty()) return Invalid("a scalar has no dimension to select from");
  if (call.shape(1).size() > 1) {
    return Invalid("index has shape ", ToString(call.shape(1)), " but must have rank 0 or 1");
  }
  OPMUX_ASSIGN_OR_RETURN(const int dim, ResolveDim(call.attrs.Int("dim"), shape.size()));
  shape[dim] = call.inputs[1]->elements();
  return OneOutput(call.dtype, std::move(shape));
}

absl::StatusOr<OutputTypes> Gather(const OpCall& call) {
  const Shape& from = call.shape(0);
  const Shape& index = call.shape(1);
  OPMUX_ASSIGN_OR_RETURN(const size_t along, ResolveDim(call.attrs.Int("dim"), from.size()));
  bool fits = index.size() == from.size();
  for (size_t dim = 0; fits && dim < from.size(); ++dim) {
    fits = dim == along || index[dim] <= from[dim];
  }
  if (!fits) {
    return Invalid("index has shape ", ToString(index), " but must have the rank of ",
                   ToString(from), " and be no larger outside dimension ", along);
  }
  return OneOutput(call.dtype, index);
}

absl::StatusOr<OutputTypes> Embedding(const OpCall& call) {
  const Shape& weight = call.shape(1);
  if (weight.size() != 2) {
    return Invalid("weight has shape ", ToString(weight), " but must be [rows, width]");
  }
  Shape shape = call.shape(0);
  shape.push_back(weight[1]);
  return OneOutput(call.dtype, std::move(shape));
}

absl::StatusOr<OutputTypes> Scatter(const OpCall& call) {
  const Shape& x = call.shape(0);
  const Shape& src = call.shape(2);
  OPMUX_ASSIGN_OR_RETURN(const size_t along, ResolveDim(call.attrs.Int("dim"), x.size()));
  const absl::StatusOr<Shape> joint = Broadcast(call.shape(1), src);
  bool fits = src.size() == x.size() && joint.ok() && *joint == src;
  for (size_t dim = 0; fits && dim < x.size(); ++dim) fits = dim == along || src[dim] <= x[dim];
  if (!fits) {
    return Invalid("index ", ToString(call.shape(1)), " must broadcast to src ", ToString(src),
                   ", which must have the rank of ", ToString(x),
                   " and be no larger outside dimension ", along);
  }
  if (Elements(x) == 0 && Elements(src) > 0) {
    return Invalid("x ", ToString(x), " has no element for an index to name");
  }
  return OneOutput(call.dtype, x);
}

}  // namespace

void AddIndexOps(OpTable& table) {
  constexpr DtypeSet kIndices = {Dtype::kI32, Dtype::kI64};
  const auto lookup = [&](const char* name, ShapeRule rule, const char* doc) {
    return table.Add(name, kAnyDtype, Complexity::kModerate, doc)
        .Rule(std::move(rule))
        .Work([](const OpCall&) { return 1.0; });
  };
  const auto along_dim = [&](const char* name, ShapeRule rule, const char* doc) {
    lookup(name, std::move(rule), doc)
        .Inputs({"x", "index"})
        .InputDtypes(1, kIndices)
        .Int("dim", 0, "The dimension that the index refers to.");
  };

  table.Category("shape");
  along_dim("index_select", IndexSelect, "The slices of x that an i32 or i64 vector names.");
  along_dim("gather", Gather, "One element of x for each element of an i32 or i64 index.");
  lookup("embedding", Embedding, "A row of weight for each element of an i32 or i64 index.")
      .Inputs({"index", "weight"})
      .InputDtypes(0, kIndices);
  table
      .Add("scatter", kAnyDtype, Complexity::kComplex,
           "x, with each element of src put, in order, where an i32 or i64 index says.")
      .Inputs({"x", "index", "src"})
      .InputDtypes(1, kIndices)
      .Int("dim", 0, "The dimension that the index refers to.")
      .Choice("reduce", {Scattering::kReduceNames.begin(), Scattering::kReduceNames.end()},
              "How an element joins the one that is there.")
      .Rule(Scatter);
}

}  // namespace opmux

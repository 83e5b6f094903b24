// Ops that work along dimensions: reductions, scans, searches and softmax.
#include <cmath>

#include "kernels/core/geometry.h"
#include "kernels/core/status.h"
#include "kernels/ops/op_table.h"

namespace opmux {
namespace {

using enum Complexity;

Dtype SumDtype(Dtype dtype) { return kFloats.contains(dtype) ? dtype : Dtype::kI64; }

OutputTypes Reduced(const OpCall& call, DimSet dims, Dtype dtype) {
  Shape shape;
  for (size_t dim = 0; dim < call.shape(0).size(); ++dim) {
    if (!dims[dim]) {
      shape.push_back(call.shape(0)[dim]);
    } else if (call.attrs.Bool("keepdim")) {
      shape.push_back(1);
    }
  }
  return OneOutput(dtype, std::move(shape));
}

absl::Status CheckNotEmpty(const Shape& shape, DimSet dims) {
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (dims[dim] && shape[dim] == 0) {
      return Invalid("dimension ", dim, " of shape ", ToString(shape),
                     " is empty, so it has no largest or smallest element");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<OutputTypes> Fold(const OpCall& call) {
  OPMUX_ASSIGN_OR_RETURN(const DimSet dims, ReducedDims(call.attrs, call.shape(0).size()));
  return Reduced(call, dims, call.dtype);
}

absl::StatusOr<OutputTypes> Accumulate(const OpCall& call) {
  OPMUX_ASSIGN_OR_RETURN(const DimSet dims, ReducedDims(call.attrs, call.shape(0).size()));
  return Reduced(call, dims, SumDtype(call.dtype));
}

absl::StatusOr<OutputTypes> Extreme(const OpCall& call) {
  OPMUX_ASSIGN_OR_RETURN(const DimSet dims, ReducedDims(call.attrs, call.shape(0).size()));
  OPMUX_RETURN_IF_ERROR(CheckNotEmpty(call.shape(0), dims));
  return Reduced(call, dims, call.dtype);
}

absl::StatusOr<OutputTypes> Norm(const OpCall& call) {
  const double p = call.attrs.Float("p");
  if (std::isnan(p)) return Invalid("p is NaN; use a number, \"inf\" or \"-inf\"");
  return p < 0 || std::isinf(p) ? Extreme(call) : Fold(call);
}

absl::StatusOr<OutputTypes> Search(const OpCall& call) {
  OPMUX_ASSIGN_OR_RETURN(const DimSet dims, SearchedDims(call.attrs, call.shape(0).size()));
  OPMUX_RETURN_IF_ERROR(CheckNotEmpty(call.shape(0), dims));
  return Reduced(call, dims, Dtype::kI64);
}

absl::StatusOr<OutputTypes> AlongDim(const OpCall& call) {
  OPMUX_RETURN_IF_ERROR(ResolveDim(call.attrs.Int("dim"), call.shape(0).size()).status());
  return OneOutput(SumDtype(call.dtype), call.shape(0));
}

absl::StatusOr<OutputTypes> TopK(const OpCall& call) {
  Shape shape = call.shape(0);
  OPMUX_ASSIGN_OR_RETURN(const int dim, ResolveDim(call.attrs.Int("dim"), shape.size()));
  const int64_t k = call.attrs.Int("k");
  const int64_t size = Axis(shape, dim).size;
  if (k < (shape.empty() ? 1 : 0) || k > size) {
    return Invalid("k = ", k, " is out of range for dimension ", dim, " of shape ",
                   ToString(shape));
  }
  if (!shape.empty()) shape[dim] = k;
  return OutputTypes{{call.dtype, shape}, {Dtype::kI64, shape}};
}

}  // namespace

void AddReductionOps(OpTable& table) {
  constexpr const char* kKeepDim = "Keeps each reduced dimension, with size 1.";
  const auto reduction = [&](const char* name, DtypeSet dtypes, Complexity cost, const char* doc) {
    return table.Add(name, dtypes, cost, doc)
        .Optional("dim", AttrType::kIntList, "The dimensions to reduce; all when absent.")
        .Bool("keepdim", false, kKeepDim)
        .Rule(Fold);
  };
  const auto spread = [&](const char* name, const char* doc) {
    reduction(name, kFloats, kModerate, doc)
        .Float("correction", 1, "Subtracted from the count that divides.");
  };
  const auto search = [&](const char* name, const char* doc) {
    table.Add(name, kNumbers, kModerate, doc)
        .Optional("dim", AttrType::kInt,
                  "The dimension to search; absent for the flattened tensor.")
        .Bool("keepdim", false, kKeepDim)
        .Rule(Search);
  };
  const auto along = [&](const char* name, DtypeSet dtypes, Complexity cost, const char* doc) {
    return table.Add(name, dtypes, cost, doc)
        .Int("dim", -1, "The dimension to work along.")
        .Rule(AlongDim);
  };

  table.Category("reduction");
  reduction("sum", kAnyDtype, kSimple, "The sum; i64 for integers and bool.").Rule(Accumulate);
  reduction("prod", kAnyDtype, kSimple, "The product; i64 for integers and bool.").Rule(Accumulate);
  reduction("amax", kAnyDtype, kSimple, "The largest element.").Rule(Extreme);
  reduction("amin", kAnyDtype, kSimple, "The smallest element.").Rule(Extreme);
  reduction("mean", kFloats, kSimple, "The arithmetic mean.");
  reduction("logsumexp", kFloats, kModerate, "log(sum(exp(x))), without overflow.");
  reduction("norm", kFloats, kModerate, "The vector p-norm.")
      .Float("p", 2, "The order; 0 counts non-zero elements, and \"inf\" and \"-inf\" work.")
      .Rule(Norm);
  spread("var", "The variance.");
  spread("std", "The standard deviation.");
  reduction("all", kBools, kSimple, "Whether every element is true.");
  reduction("any", kBools, kSimple, "Whether some element is true.");
  search("argmax", "The i64 index of the first largest element, or of the first NaN.");
  search("argmin", "The i64 index of the first smallest element, or of the first NaN.");

  table.Category("dimension");
  along("cumsum", kAnyDtype, kModerate, "Running sums; i64 for integers and bool.");
  along("cumprod", kAnyDtype, kModerate, "Running products; i64 for integers and bool.");
  along("topk", kNumbers, kComplex, "The k largest elements, sorted, and their i64 indices.")
      .Required("k", AttrType::kInt, "How many to take.")
      .Bool("largest", true, "False takes the smallest.")
      .Outputs({"values", "indices"})
      .Rule(TopK);
  along("softmax", kFloats, kModerate, "exp(x) / sum(exp(x)), without overflow.");
  along("log_softmax", kFloats, kModerate, "x - logsumexp(x).");
}

}  // namespace opmux

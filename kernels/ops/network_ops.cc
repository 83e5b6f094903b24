// Layers of neural networks.
#include "kernels/core/geometry.h"
#include "kernels/core/status.h"
#include "kernels/ops/op_table.h"

namespace opmux {
namespace {

using enum Complexity;

absl::Status CheckVector(absl::string_view name, const Shape& shape, int64_t size) {
  if (shape == Shape{size}) return absl::OkStatus();
  return Invalid(name, " has shape ", ToString(shape), " but must have shape [", size, "]");
}

absl::StatusOr<OutputTypes> Normalize(const OpCall& call) {
  const Shape& shape = call.shape(0);
  if (shape.empty()) return Invalid("a scalar has no last dimension to normalise over");
  if (!(call.attrs.Float("eps") >= 0)) {
    return Invalid("eps is ", call.attrs.Float("eps"), " but must be 0 or more");
  }
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    OPMUX_RETURN_IF_ERROR(CheckVector(i == 1 ? "weight" : "bias", call.shape(i), shape.back()));
  }
  return OneOutput(call.dtype, shape);
}

absl::StatusOr<MatmulShape> MatmulShapeOf(const OpCall& call) {
  return MatmulShape::Of(call.shape(0), call.shape(1), call.attrs.Bool("transpose_a"),
                         call.attrs.Bool("transpose_b"));
}

absl::StatusOr<OutputTypes> Matmul(const OpCall& call) {
  OPMUX_ASSIGN_OR_RETURN(MatmulShape shape, MatmulShapeOf(call));
  return OneOutput(call.dtype, std::move(shape.result));
}

absl::StatusOr<OutputTypes> Linear(const OpCall& call) {
  const Shape& weight = call.shape(1);
  if (weight.size() != 2) {
    return Invalid("weight has shape ", ToString(weight), " but must be [out, in]");
  }
  if (call.inputs.size() == 3) OPMUX_RETURN_IF_ERROR(CheckVector("bias", call.shape(2), weight[0]));
  OPMUX_ASSIGN_OR_RETURN(MatmulShape shape, MatmulShape::Of(call.shape(0), weight, false, true));
  return OneOutput(call.dtype, std::move(shape.result));
}

// A thin product is bound by reading its operands, not by arithmetic.
double ProductWork(const MatmulShape& shape) {
  const double reads = 4 / static_cast<double>(std::max<int64_t>(std::min(shape.m, shape.n), 1));
  return static_cast<double>(shape.k + 4) * (1 + reads) / kMultiplyAddsPerUnit;
}

absl::StatusOr<OutputTypes> Interpolate(const OpCall& call) {
  Shape shape = call.shape(0);
  const std::vector<int64_t>& size = call.attrs.Ints("size");
  if (shape.size() < 2 || shape.back() == 0 || shape[shape.size() - 2] == 0) {
    return Invalid("shape ", ToString(shape), " must end in a height and a width above 0");
  }
  if (size.empty() || size.size() > 2 || size.front() < 0 || size.back() < 0) {
    return Invalid("size ", ToString(size), " must be [height, width], or one number for both");
  }
  if (call.attrs.Bool("antialias") && call.attrs.String("mode") != "bilinear") {
    return Invalid("antialias needs mode \"bilinear\"");
  }
  shape[shape.size() - 2] = size.front();
  shape.back() = size.back();
  return OneOutput(call.dtype, std::move(shape));
}

}  // namespace

void AddNetworkOps(OpTable& table) {
  table.Category("network");
  table.Add("layer_norm", kFloats, kModerate, "Gives the last dimension mean 0 and variance 1.")
      .Inputs({"x", "weight?", "bias?"})
      .Float("eps", 1e-5, "Added to the variance.")
      .Rule(Normalize);
  table.Add("rms_norm", kFloats, kModerate, "Divides the last dimension by its root mean square.")
      .Inputs({"x", "weight?"})
      .Float("eps", 1e-5, "Added to the mean square.")
      .Rule(Normalize);
  table.Add("matmul", kNumbers, kAdvanced, "The matrix product; leading dimensions broadcast.")
      .Inputs({"a", "b"})
      .Bool("transpose_a", false, "Swaps the last two dimensions of a first.")
      .Bool("transpose_b", false, "Swaps the last two dimensions of b first.")
      .Rule(Matmul)
      .Work([](const OpCall& call) { return ProductWork(*MatmulShapeOf(call)); });
  table.Add("linear", kFloats, kAdvanced, "x times the transposed [out, in] weight, plus bias.")
      .Inputs({"x", "weight", "bias?"})
      .Rule(Linear)
      .Work([](const OpCall& call) {
        return ProductWork(*MatmulShape::Of(call.shape(0), call.shape(1), false, true));
      });
  table.Add("interpolate", kFloats, kComplex, "Resizes the last two dimensions.")
      .Required("size", AttrType::kIntList, "[height, width], or one number for both.")
      .Choice("mode", {"nearest", "bilinear"}, "Bilinear does not align corners.")
      .Bool("antialias", false, "Widens the bilinear filter when shrinking.")
      .Rule(Interpolate);
}

}  // namespace opmux

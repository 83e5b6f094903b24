// Ops that are settled while a batch is planned, and so have no kernels. With them a composite can
// read its inputs' shapes, and refuse or branch on them.
#include "kernels/core/status.h"
#include "kernels/ops/op_table.h"

namespace opmux {
namespace {

absl::StatusOr<OutputTypes> ShapeOf(const OpCall& call) {
  const size_t rank = call.shape(0).size();
  if (!call.attrs.Has("dim")) return OneOutput(Dtype::kI64, {static_cast<int64_t>(rank)});
  if (rank == 0) return Invalid("a scalar has no dimensions");
  OPMUX_RETURN_IF_ERROR(ResolveDim(call.attrs.Int("dim"), rank).status());
  return OneOutput(Dtype::kI64, {});
}

}  // namespace

void AddPlanningOps(OpTable& table) {
  const auto planning = [&](const char* name, const char* doc) {
    return table.Add(name, kAnyDtype, Complexity::kSimple, doc).Kind(OpKind::kPlanning);
  };

  table.Category("planning");
  planning("shape", "The sizes of x, as i64.")
      .Optional("dim", AttrType::kInt, "Gives only that size, as a scalar.")
      .Rule(ShapeOf);
  planning("require", "x, if the condition holds. It must be known while planning.")
      .Inputs({"condition", "x"})
      .InputDtypes(0, kBools)
      .Required("message", AttrType::kString, "The error, if it does not.");
  planning("choose", "a or b, by a condition that is known while planning. Only that one runs.")
      .Inputs({"condition", "a", "b"})
      .InputDtypes(0, kBools);
}

}  // namespace opmux

#include "kernels/ops/builtin_ops.h"

#include "kernels/ops/op_table.h"

namespace opmux {

std::vector<OpDef> BuiltinOps() {
  OpTable table;
  AddElementwiseOps(table);
  AddReductionOps(table);
  AddNetworkOps(table);
  AddWindowOps(table);
  AddSequenceOps(table);
  AddShapeOps(table);
  AddIndexOps(table);
  AddRandomOps(table);
  AddPlanningOps(table);
  return std::move(table).Take();
}

}  // namespace opmux

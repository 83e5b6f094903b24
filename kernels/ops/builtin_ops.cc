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
  std::vector<OpDef> ops = std::move(table).Take();
  for (OpDef& op : ops) op.row_rule = row_rules::RuleOf(op);
  return ops;
}

}  // namespace opmux

// Random bits. The key is an input, so the same request still gives the same result.
#include "kernels/core/status.h"
#include "kernels/ops/op_table.h"

namespace opmux {
namespace {

absl::StatusOr<OutputTypes> Philox(const OpCall& call) {
  if (call.shape(0) != Shape{2}) {
    return Invalid("key has shape ", ToString(call.shape(0)), " but must have shape [2]");
  }
  const std::vector<int64_t>& shape = call.attrs.Ints("shape");
  return OneOutput(Dtype::kI32, {shape.begin(), shape.end()});
}

}  // namespace

void AddRandomOps(OpTable& table) {
  table.Category("random");
  table
      .Add("philox", {Dtype::kI64}, Complexity::kComplex,
           "Random i32 from Philox4x32-10. key holds its key, and its counter's upper half.")
      .Inputs({"key"})
      .Required("shape", AttrType::kIntList, "The result's shape.")
      .Rule(Philox);
}

}  // namespace opmux

#include "kernels/gpu/ops/program_kernel.h"

#include "absl/strings/substitute.h"
#include "kernels/core/status.h"
#include "kernels/gpu/ops/map.h"

namespace opmux::gpu {
namespace {

using absl::StrCat;

const std::string& TextFor(const Expression& expression, Dtype dtype) {
  return kFloats.contains(dtype) ? expression.for_floats : expression.for_integers;
}

const Expression* ExpressionOf(const Program::Instruction& instruction) {
  return static_cast<const GpuElementKernel*>(instruction.kernel)->expression(instruction.variant);
}

// Each result is narrowed to its dtype and widened again, as if it had been stored.
MapText TextOf(const Program& program) {
  MapText text = {{program.inputs.begin(), program.inputs.end()}};
  std::vector<Dtype> dtypes = text.inputs;
  for (const Program::Instruction& instruction : program.instructions) {
    std::string operands;
    for (int i = 0; i < instruction.operand_count; ++i) {
      const int value = instruction.operands[i];
      absl::SubstituteAndAppend(&operands, "const $0 $1 = v$2; ", ComputeType(dtypes[value]),
                                static_cast<char>('a' + i), value);
    }
    const Expression* expression = ExpressionOf(instruction);
    absl::SubstituteAndAppend(
        &text.statements,
        "      $0 v$1; { typedef $2 T; typedef $3 U; $4$0 y;\n        $5\n        v$1 = $6; }\n",
        ComputeType(instruction.result), dtypes.size(), ComputeType(instruction.dtype),
        SizeOf(instruction.dtype) == 8 ? "u64" : "u32", operands,
        expression != nullptr
            ? TextFor(*expression, instruction.dtype)
            : StrCat("y = ", Cast(instruction.dtype, instruction.result, "a"), ";"),
        Widen(instruction.result, Narrow(instruction.result, "y")));
    dtypes.push_back(instruction.result);
  }
  for (const int output : program.outputs) {
    text.outputs.push_back(dtypes[output]);
    text.results.push_back(StrCat("v", output));
  }
  return text;
}

class ProgramKernel final : public GpuKernel {
 public:
  explicit ProgramKernel(const Program& program) : map_(TextOf(program)) {
    // An op that can fail is not fused, so it is the only one.
    const Program::Instruction& first = program.instructions[0];
    if (first.op->fallible_dtypes.contains(first.dtype)) failure_ = ExpressionOf(first)->failure;
  }

  void Record(const KernelCall& call, Commands& commands) const override {
    const Shape& shape = call.outputs[0].shape();
    Dispatch dispatch = map_.Begin(shape);
    for (const TensorRef& input : call.inputs) {
      Map::AddInput(dispatch, shape, input.shape(), AddressOf(input.data));
    }
    for (const TensorRef& output : call.outputs) dispatch.buffers.push_back(AddressOf(output.data));
    if (failure_ != nullptr) {
      dispatch.check = [failure = failure_](int64_t failed, int64_t /*unused*/) {
        return failed == 0 ? absl::OkStatus() : Invalid(failure);
      };
    }
    dispatch.independent = true;  // It reads nothing that its launch's other members write.
    commands.Run(dispatch);
  }

 private:
  Map map_;
  const char* failure_ = nullptr;
};

}  // namespace

GpuElementKernel::GpuElementKernel(const OpDef& op) {
  for (const std::string& name : op.VariantNames()) {
    const auto found = Expressions().find(name);
    variants_.push_back(found == Expressions().end() ? nullptr : &found->second);
  }
  for (const Dtype dtype : kAllDtypes) {
    const auto covered = [dtype](const Expression* variant) {
      return variant != nullptr && !TextFor(*variant, dtype).empty();
    };
    if (op.name == "cast" || std::ranges::all_of(variants_, covered)) {
      dtypes_ = dtypes_ | (op.dtypes & DtypeSet{dtype});
    }
  }
}

std::shared_ptr<const Kernel> RenderProgram(const Program& program) {
  return std::make_shared<ProgramKernel>(program);
}

}  // namespace opmux::gpu

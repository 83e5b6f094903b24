#include "kernels/cpu/program_kernel.h"

#include "kernels/cpu/lookup_table.h"
#include "kernels/cpu/tape_runner.h"

namespace opmux::cpu {
namespace {

const CpuElementKernel& KernelOf(const Program::Instruction& instruction) {
  return static_cast<const CpuElementKernel&>(*instruction.kernel);
}

Tape Lower(const Program& program) {
  Tape tape(KernelOf(program.instructions[0]).loops());
  std::vector<Tape::Value> values;
  values.reserve(program.inputs.size() + program.instructions.size());
  for (const Dtype dtype : program.inputs) values.push_back(tape.Input(dtype));
  for (const Program::Instruction& instruction : program.instructions) {
    absl::InlinedVector<Tape::Value, Program::kMaxOperands> operands;
    for (int i = 0; i < instruction.operand_count; ++i) {
      operands.push_back(values[instruction.operands[i]]);
    }
    const Body* body = KernelOf(instruction).body(instruction);
    values.push_back(body == nullptr
                         ? tape.Cast(operands[0], instruction.result)
                         : tape.Apply(*body, instruction.dtype, instruction.result, operands));
  }
  for (const uint8_t output : program.outputs) tape.Store(values[output]);
  tape.Finish();
  return tape;
}

class ProgramKernel final : public Kernel {
 public:
  explicit ProgramKernel(const Program& program) : tape_(Lower(program)), table_(program, tape_) {}

  int64_t ScratchBytes(const KernelCall& call, int /*threads*/) const override {
    return table_.ScratchBytes(call);
  }

  absl::Status Run(const KernelCall& call, RunContext& context) const override {
    const Shape& shape = call.outputs[0].shape();
    const int64_t elements = Elements(shape);
    absl::InlinedVector<Source, 6> sources;
    for (const TensorRef& input : call.inputs) {
      const int64_t count = input.elements();
      sources.push_back({input.dtype(), input.data, count,
                         count == elements || count == 1
                             ? Walk(elements, count == 1 ? 0 : 1)
                             : Walk(shape, BroadcastStrides(input.shape(), shape))});
    }
    if (table_.ScratchBytes(call) > 0) return table_.Run(call, absl::MakeSpan(sources), context);
    absl::InlinedVector<std::byte*, 4> outputs;
    for (const TensorRef& output : call.outputs) outputs.push_back(output.data);
    return RunTape(tape_, sources, outputs, elements, context);
  }

 private:
  Tape tape_;
  LookupTable table_;
};

}  // namespace

CpuElementKernel::CpuElementKernel(const Loops& loops, const OpDef& op) : loops_(loops) {
  const auto find = [&](const std::string& name) -> const Body* {
    const auto found = loops.bodies.find(name);
    return found == loops.bodies.end() ? nullptr : &found->second;
  };
  const auto add = [&](const std::string& name) {
    variants_.push_back({find(name), find(name + ":fast")});
  };
  add(op.name);
  for (const AttrDef& attr : op.attrs) {
    for (size_t i = 1; i < attr.choices.size(); ++i) add(op.name + ":" + attr.choices[i]);
  }
  for (const Dtype dtype : kAllDtypes) {
    const auto covered = [dtype](const Variant& variant) {
      return variant.exact != nullptr && variant.exact->loops[ComputeDtype(dtype)] != nullptr;
    };
    if (op.dtypes.contains(dtype) &&
        (op.name == "cast" || std::ranges::all_of(variants_, covered))) {
      dtypes_ = dtypes_ | DtypeSet{dtype};
    }
  }
}

std::shared_ptr<const Kernel> CompileProgram(const Program& program) {
  return std::make_shared<ProgramKernel>(program);
}

}  // namespace opmux::cpu

#include "kernels/cpu/program/program_kernel.h"

#include "kernels/cpu/program/lookup_table.h"
#include "kernels/cpu/program/tape_runner.h"

namespace opmux::cpu {
namespace {

const CpuElementKernel& KernelOf(const Program::Instruction& instruction) {
  return static_cast<const CpuElementKernel&>(*instruction.kernel);
}

// Two instructions that run as one loop, because the second is all that reads the first.
struct Pair {
  const Body* body = nullptr;
  int operand = 0;  // Which operand of the second is the first one's result.
};

// By instruction: the pair that it ends, if any. `absorbed` marks those that begin one.
std::vector<Pair> FindPairs(const Program& program, std::vector<bool>& absorbed) {
  const size_t inputs = program.inputs.size();
  std::vector<int> uses(inputs + program.instructions.size());
  for (const uint8_t output : program.outputs) ++uses[output];
  for (const Program::Instruction& instruction : program.instructions) {
    for (int i = 0; i < instruction.operand_count; ++i) ++uses[instruction.operands[i]];
  }
  std::vector<Pair> pairs(program.instructions.size());
  for (size_t i = 0; i < pairs.size(); ++i) {
    const Program::Instruction& second = program.instructions[i];
    if (second.dtype != Dtype::kF32 && second.dtype != Dtype::kF64) continue;
    for (int operand = 0; operand < second.operand_count && pairs[i].body == nullptr; ++operand) {
      const size_t value = second.operands[operand];
      if (value < inputs || uses[value] > 1 || pairs[value - inputs].body != nullptr) continue;
      const auto& bodies = KernelOf(second).loops().bodies;
      const auto found = bodies.find(program.instructions[value - inputs].op->name +
                                     (operand == 0 ? ">" : "<") + second.op->name);
      if (found == bodies.end()) continue;
      pairs[i] = {&found->second, operand};
      absorbed[value - inputs] = true;
    }
  }
  return pairs;
}

Tape Lower(const Program& program) {
  Tape tape(KernelOf(program.instructions[0]).loops());
  const size_t inputs = program.inputs.size();
  std::vector<Tape::Value> values(inputs + program.instructions.size());
  for (size_t i = 0; i < inputs; ++i) values[i] = tape.Input(program.inputs[i]);
  std::vector<bool> absorbed(program.instructions.size());
  const std::vector<Pair> pairs = FindPairs(program, absorbed);
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    if (absorbed[i]) continue;
    const Program::Instruction& instruction = program.instructions[i];
    const auto& ids = instruction.operands;
    absl::InlinedVector<Tape::Value, Program::kMaxOperands> operands;
    const Body* body = pairs[i].body;
    if (body != nullptr) {
      const auto& first = program.instructions[ids[pairs[i].operand] - inputs].operands;
      operands = {values[first[0]], values[first[1]], values[ids[1 - pairs[i].operand]]};
    } else {
      body = KernelOf(instruction).body(instruction);
      for (int k = 0; k < instruction.operand_count; ++k) operands.push_back(values[ids[k]]);
    }
    values[inputs + i] = body == nullptr
                             ? tape.Cast(operands[0], instruction.result)
                             : tape.Apply(*body, instruction.dtype, instruction.result, operands);
  }
  for (const uint8_t output : program.outputs) tape.Store(values[output]);
  tape.Finish();
  return tape;
}

Source SourceFor(const TensorRef& input, const Shape& shape) {
  const int64_t count = input.elements();
  const int64_t elements = Elements(shape);
  return {input.dtype(), input.data, count,
          count == elements || count == 1 ? Walk(elements, count == 1 ? 0 : 1)
                                          : Walk(shape, BroadcastStrides(input.shape(), shape))};
}

class ProgramKernel final : public HostKernel {
 public:
  explicit ProgramKernel(const Program& program) : tape_(Lower(program)), table_(program, tape_) {}

  int64_t ScratchBytes(const KernelCall& call, int /*threads*/) const override {
    return table_.ScratchBytes(call);
  }

  absl::Status Run(const KernelCall& call, RunContext& context) const override {
    const Shape& shape = call.outputs[0].shape();
    const int64_t elements = Elements(shape);
    if (IsOneLoop(call, elements)) {
      const auto& [loop, failure, out, in] = tape_.instructions()[0];
      const bool defined = loop(call.outputs[0].data, call.inputs[in[0]].data,
                                call.inputs[in[1]].data, call.inputs[in[2]].data, elements);
      return defined ? absl::OkStatus() : absl::InvalidArgumentError(failure);
    }
    absl::InlinedVector<Source, 6> sources;
    for (const TensorRef& input : call.inputs) sources.push_back(SourceFor(input, shape));
    if (table_.ScratchBytes(call) > 0) return table_.Run(call, absl::MakeSpan(sources), context);
    absl::InlinedVector<std::byte*, 4> outputs;
    for (const TensorRef& output : call.outputs) outputs.push_back(output.data);
    return RunTape(tape_, sources, outputs, elements, context);
  }

 private:
  // Setting up blocks would take longer than such a small op does. Inputs have the first slots.
  bool IsOneLoop(const KernelCall& call, int64_t elements) const {
    const auto as_it_lies = [&](const TensorRef& input) {
      return SizeOf(input.dtype()) >= 4 && input.elements() == elements;
    };
    return tape_.instructions().size() == 1 && elements % kGranule == 0 && elements <= 8192 &&
           std::ranges::all_of(call.inputs, as_it_lies);
  }

  Tape tape_;
  LookupTable table_;
};

class KernelWithEpilogue final : public HostKernel {
 public:
  explicit KernelWithEpilogue(const Program& program)
      : tape_(Lower(program)), producer_(*program.producer) {}

  int64_t ScratchBytes(const KernelCall& call, int threads) const override {
    return producer_.kernel->ScratchBytes(OfProducer(call), threads);
  }
  std::optional<Packing> PackingFor(const KernelCall& call) const override {
    return producer_.kernel->PackingFor(OfProducer(call));
  }

  absl::Status Run(const KernelCall& call, RunContext& context) const override {
    const TensorRef& result = call.outputs[0];
    absl::InlinedVector<Source, 6> sources;
    for (size_t next = producer_.inputs; sources.size() < tape_.inputs().size();) {
      const bool made = sources.size() == producer_.makes;
      sources.push_back(SourceFor(made ? result : call.inputs[next++], result.shape()));
    }
    const TapeInPlace epilogue(tape_, sources, producer_.makes, result.data);
    KernelCall own = OfProducer(call);
    own.epilogue = &epilogue;
    return static_cast<const HostKernel&>(*producer_.kernel).Run(own, context);
  }

 private:
  KernelCall OfProducer(KernelCall call) const {
    call.inputs = call.inputs.first(producer_.inputs);
    return call;
  }

  Tape tape_;
  Program::Producer producer_;
};

}  // namespace

CpuElementKernel::CpuElementKernel(const Loops& loops, const OpDef& op) : loops_(loops) {
  const auto find = [&](const std::string& name) -> const Body* {
    const auto found = loops.bodies.find(name);
    return found == loops.bodies.end() ? nullptr : &found->second;
  };
  for (const std::string& name : op.VariantNames()) {
    variants_.push_back({find(name), find(name + ":fast")});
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
  if (program.producer) return std::make_shared<KernelWithEpilogue>(program);
  return std::make_shared<ProgramKernel>(program);
}

}  // namespace opmux::cpu

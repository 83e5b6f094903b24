// A run of elementwise ops in single-assignment form, which a device compiles to one Kernel.
// Values are numbered: first the inputs, then the result of each instruction. All results have one
// shape, to which the inputs broadcast. Shapes and scalar values are no part of a program, so one
// compiled kernel serves them all.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "kernels/core/kernel.h"
#include "kernels/core/op_def.h"

namespace opmux {

struct Program {
  static constexpr size_t kMaxInputs = 64;
  static constexpr size_t kMaxInstructions = 64;
  static constexpr size_t kMaxOperands = 3;

  // Inputs and instructions together. OpenCL promises a kernel only 128 pointers.
  static constexpr size_t kMaxValuesOnGpu = 120;

  // The op's float attributes follow its inputs as rank-0 operands of the compute dtype.
  struct Instruction {
    const OpDef* op = nullptr;
    const ElementKernel* kernel = nullptr;
    std::array<uint8_t, kMaxOperands> operands = {};
    uint8_t operand_count = 0;
    Dtype dtype = Dtype::kF32;  // The one that selected the kernel.
    Dtype result = Dtype::kF32;
    uint8_t variant = 0;  // Which of its string attribute's choices, if the op has one.
    bool approximate = false;
  };

  // A product on the CPU that makes one of the inputs, and runs the program on each of its tiles.
  // The call then has the product's inputs and attributes, and after those the other inputs.
  struct Producer {
    std::shared_ptr<const Kernel> kernel;
    uint8_t inputs;
    uint8_t makes;  // Which of the program's inputs.
  };

  // Bit i of entry o is set when output o depends on input i.
  absl::InlinedVector<uint64_t, 4> OutputDependencies() const;

  // Appends bytes that are equal only for programs that compute the same. They hold the addresses
  // of the ops and kernels, so they mean something only while those live.
  void AppendKey(std::string& key) const;

  absl::InlinedVector<Dtype, 8> inputs;
  absl::InlinedVector<Instruction, 8> instructions;
  absl::InlinedVector<uint8_t, 8> outputs;  // Results of instructions, each at most once.
  std::optional<Producer> producer;
};

}  // namespace opmux

// Elementwise ops on the CPU: their bodies, and the Kernel that a Program of them compiles to.
#pragma once

#include <memory>
#include <vector>

#include "kernels/core/program.h"
#include "kernels/cpu/loops.h"

namespace opmux::cpu {

class CpuElementKernel final : public ElementKernel {
 public:
  // Finds the bodies of that op name, one for each choice of its string attribute.
  CpuElementKernel(const Loops& loops, const OpDef& op);

  // Those of the op's dtypes that it has loops for.
  DtypeSet dtypes() const { return dtypes_; }

  bool HasApproximation(Dtype dtype, int variant) const override {
    return dtype == Dtype::kF32 && variants_[variant].fast != nullptr;
  }

  const Loops& loops() const { return loops_; }

  // Null for cast, which has conversions instead.
  const Body* body(const Program::Instruction& instruction) const {
    const Variant& variant = variants_[instruction.variant];
    return instruction.approximate ? variant.fast : variant.exact;
  }

 private:
  struct Variant {
    const Body* exact;
    const Body* fast;
  };

  const Loops& loops_;
  std::vector<Variant> variants_;
  DtypeSet dtypes_;
};

std::shared_ptr<const Kernel> CompileProgram(const Program& program);

}  // namespace opmux::cpu

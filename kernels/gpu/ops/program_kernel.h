// Programs on a GPU: each instruction's expression, in one Map.
#pragma once

#include "kernels/core/program.h"
#include "kernels/gpu/ops/expressions.h"

namespace opmux::gpu {

class GpuElementKernel final : public ElementKernel {
 public:
  explicit GpuElementKernel(const OpDef& op);

  bool HasApproximation(Dtype /*dtype*/, int /*variant*/) const override { return false; }

  // Those of the op that every variant has a text for.
  DtypeSet dtypes() const { return dtypes_; }

  // Null for cast.
  const Expression* expression(int variant) const { return variants_[variant]; }

 private:
  std::vector<const Expression*> variants_;
  DtypeSet dtypes_;
};

std::shared_ptr<const Kernel> RenderProgram(const Program& program);

}  // namespace opmux::gpu

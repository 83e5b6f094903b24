#include "kernels/cpu/cpu_kernels.h"

#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/program/program_kernel.h"

namespace opmux::cpu {
namespace {

class TableKernel final : public HostKernel {
 public:
  TableKernel(const Loops& loops, KernelFunctions functions)
      : loops_(loops), functions_(functions) {}

  int64_t ScratchBytes(const KernelCall& call, int threads) const override {
    return functions_.scratch_bytes == nullptr ? 0 : functions_.scratch_bytes(call, threads);
  }

  std::optional<Packing> PackingFor(const KernelCall& call) const override {
    return functions_.packing == nullptr ? std::nullopt : functions_.packing(loops_, call);
  }

  absl::Status Run(const KernelCall& call, RunContext& context) const override {
    return functions_.run(loops_, call, context);
  }

 private:
  const Loops& loops_;
  KernelFunctions functions_;
};

void AddBackend(Target target, absl::Span<const OpDef> ops, std::vector<KernelDef>& defs) {
  KernelTable table;
  for (const auto add :
       {AddReductionKernels, AddRowKernels, AddScanKernels, AddTopKKernel, AddMatmulKernels,
        AddInterpolateKernel, AddConvolutionKernel, AddPoolingKernels, AddAttentionKernel,
        AddRecurrentKernel, AddScatterKernel, AddPhiloxKernel, AddShapeKernels, AddIndexKernels}) {
    add(table);
  }
  const Loops& loops = Loops::For(target);
  for (const OpDef& op : ops) {
    KernelDef def = {op.name, op.version,
                     target == Target::kScalar ? Backend::kScalar : Backend::kSimd, op.dtypes};
    if (op.kind == OpKind::kElementwise) {
      auto element = std::make_shared<CpuElementKernel>(loops, op);
      def.dtypes = element->dtypes();
      def.element = std::move(element);
    } else if (op.kind == OpKind::kView) {
      def.kernel = std::make_shared<ViewKernel>();
    } else if (const auto found = table.find(op.name); found != table.end()) {
      def.kernel = std::make_shared<TableKernel>(loops, found->second);
    } else {
      continue;
    }
    if (!def.dtypes.empty()) defs.push_back(std::move(def));
  }
}

}  // namespace

std::vector<KernelDef> CpuKernels(Target target, absl::Span<const OpDef> ops) {
  std::vector<KernelDef> defs;
  AddBackend(Target::kScalar, ops, defs);
  if (target != Target::kScalar) AddBackend(target, ops, defs);
  return defs;
}

}  // namespace opmux::cpu

#include "kernels/gpu/gpu_kernels.h"

#include "kernels/gpu/ops/kernel_table.h"
#include "kernels/gpu/ops/program_kernel.h"

namespace opmux::gpu {
namespace {

// Runs nothing, but sees how much scratch memory a kernel takes.
class Rehearsal final : public Commands {
 public:
  int64_t scratch_bytes() const { return scratch_.offset; }

  void Run(const Dispatch& /*dispatch*/) override {}
  bool has_blas() const override { return false; }
  void Multiply(const Gemm& /*gemm*/) override {}
  void Upload(Address /*to*/, const std::byte* /*from*/, int64_t /*bytes*/) override {}
  void Download(std::byte* /*to*/, Address /*from*/, int64_t /*bytes*/) override {}
};

class TableKernel final : public GpuKernel {
 public:
  explicit TableKernel(RecordFunction record) : record_(record) {}

  int64_t ScratchBytes(const KernelCall& call, int /*threads*/) const override {
    Rehearsal rehearsal;
    record_(call, rehearsal);
    return rehearsal.scratch_bytes();
  }

  void Record(const KernelCall& call, Commands& commands) const override {
    record_(call, commands);
  }

 private:
  RecordFunction record_;
};

}  // namespace

std::vector<KernelDef> GpuKernels(Backend backend, absl::Span<const OpDef> ops) {
  KernelTable table;
  for (const auto add : {AddReductionKernels, AddRowKernels, AddScanKernels, AddTopKKernel,
                         AddMatmulKernels, AddInterpolateKernel, AddWindowKernels,
                         AddSequenceKernels, AddPhiloxKernel, AddIndexKernels, AddShapeKernels}) {
    add(table);
  }
  std::vector<KernelDef> defs;
  for (const OpDef& op : ops) {
    KernelDef def = {op.name, op.version, backend, op.dtypes};
    if (op.kind == OpKind::kElementwise) {
      auto element = std::make_shared<GpuElementKernel>(op);
      def.dtypes = element->dtypes();
      def.element = std::move(element);
    } else if (op.kind == OpKind::kView) {
      def.kernel = std::make_shared<TableKernel>([](const KernelCall&, Commands&) {});
    } else if (table.contains(op.name)) {
      def.kernel = std::make_shared<TableKernel>(table.at(op.name));
    } else {
      continue;
    }
    if (!def.dtypes.empty()) defs.push_back(std::move(def));
  }
  return defs;
}

}  // namespace opmux::gpu

// The CPU's kernels for ops that are not elementwise, by op name. Each is a few functions that
// serve every dtype and instruction set.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "kernels/core/layout.h"
#include "kernels/cpu/loops.h"

namespace opmux::cpu {

struct KernelFunctions {
  absl::Status (*run)(const Loops& loops, const KernelCall& call, RunContext& context);
  int64_t (*scratch_bytes)(const KernelCall& call, int threads) = nullptr;
  std::optional<Packing> (*packing)(const Loops& loops, const KernelCall& call) = nullptr;
};

using KernelTable = absl::flat_hash_map<std::string, KernelFunctions>;

void AddReductionKernels(KernelTable& table);
void AddRowKernels(KernelTable& table);
void AddScanKernels(KernelTable& table);
void AddTopKKernel(KernelTable& table);
void AddMatmulKernels(KernelTable& table);
void AddInterpolateKernel(KernelTable& table);
void AddConvolutionKernel(KernelTable& table);
void AddPoolingKernels(KernelTable& table);
void AddAttentionKernel(KernelTable& table);
void AddRecurrentKernel(KernelTable& table);
void AddScatterKernel(KernelTable& table);
void AddPhiloxKernel(KernelTable& table);
void AddShapeKernels(KernelTable& table);
void AddIndexKernels(KernelTable& table);

}  // namespace opmux::cpu

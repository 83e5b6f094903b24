// The GPU's kernels for ops that are not elementwise, by op name. Each serves every dtype.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "kernels/core/layout.h"
#include "kernels/gpu/commands.h"

namespace opmux::gpu {

using RecordFunction = void (*)(const KernelCall& call, Commands& commands);
using KernelTable = absl::flat_hash_map<std::string, RecordFunction>;

void AddReductionKernels(KernelTable& table);
void AddRowKernels(KernelTable& table);
void AddScanKernels(KernelTable& table);
void AddTopKKernel(KernelTable& table);
void AddMatmulKernels(KernelTable& table);
void AddInterpolateKernel(KernelTable& table);
void AddWindowKernels(KernelTable& table);
void AddSequenceKernels(KernelTable& table);
void AddPhiloxKernel(KernelTable& table);
void AddIndexKernels(KernelTable& table);
void AddShapeKernels(KernelTable& table);

}  // namespace opmux::gpu

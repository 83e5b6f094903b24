// Turns a placed graph into steps: it makes a Program of each fused cluster, finds the kernels,
// adds the transfers between devices, and lets small steps with the same kernel share a launch.
#pragma once

#include "server/plan/kernel_cache.h"
#include "server/plan/placement.h"
#include "server/plan/plan.h"

namespace opmux {

struct PlanOptions {
  int64_t small_elements = 0;   // A tensor is small below this many elements.
  bool share_launches = false;  // For small elementwise steps with the same kernel.
};

struct StepSources {
  const Batch& batch;
  const Placement& placement;
  const Devices& devices;
  KernelCache& kernels;
  const PlanOptions& options;
};

// Which choice an elementwise node has made for its string attribute, if it has one.
uint8_t VariantOf(const Graph::Node& node);

// Fills in the values, steps, launches and outputs of a plan that has its graph.
absl::Status AddSteps(const StepSources& sources, Plan& plan);

}  // namespace opmux

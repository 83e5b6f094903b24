// A kernel that is ready to launch, with all that the executor would otherwise look up by name.
// Immutable but for its cost model, and thread-safe.
#pragma once

#include <memory>
#include <vector>

#include "server/metrics/counters.h"
#include "server/plan/cost_model.h"
#include "server/registry/registry.h"

namespace opmux {

struct PreparedKernel {
  // One op of the step.
  struct Part {
    std::shared_ptr<const RegisteredOp> op;  // Keeps the addresses in the cache key valid.
    metrics::OpCounters* counters;
    double share;  // Its part of the step's time, from 0 to 1.
    bool approximate;
    bool approximable;
  };

  explicit PreparedKernel(double prior) : cost(prior) {}

  // Whether independent steps can run as one launch of it.
  bool shareable() const { return kind == OpKind::kElementwise || transfer; }

  std::shared_ptr<const Kernel> kernel;
  OpKind kind = OpKind::kGeneral;     // kElementwise means that it is a Program.
  std::optional<Direction> transfer;  // A transfer has one part, with no op.
  Device* device = nullptr;
  Accelerator* gpu = nullptr;
  Backend backend = Backend::kScalar;
  std::vector<Part> parts;
  metrics::Histogram* throughput = nullptr;
  mutable CostModel cost;

  // For a Program: its OutputDependencies, the part that first reads each input, and the part that
  // writes each output.
  absl::InlinedVector<uint64_t, 4> dependencies;
  std::vector<uint8_t> readers;
  std::vector<uint8_t> writers;
};

}  // namespace opmux

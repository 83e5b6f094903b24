// Kernels ready to launch, each with all that the engine would otherwise look up by name.
// Thread-safe and bounded. An entry that is dropped lives on in the plans that hold it.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/engine/cost_model.h"
#include "server/engine/graph.h"
#include "server/metrics/counters.h"

namespace opmux {

struct PreparedKernel {
  // One op of the step.
  struct Part {
    std::shared_ptr<const RegisteredOp> op;  // Keeps the addresses in the cache key valid.
    metrics::OpCounters* counters;
    double share;  // Of the step's time.
    bool approximate;
    bool approximable;
  };

  explicit PreparedKernel(double prior) : cost(prior) {}

  // Whether independent steps can run as one launch of it.
  bool shareable() const { return kind == OpKind::kElementwise || transfer; }

  std::shared_ptr<const Kernel> kernel;
  OpKind kind = OpKind::kGeneral;
  std::optional<Direction> transfer;  // Then its one part has no op.
  Device* device = nullptr;
  Accelerator* gpu = nullptr;
  Backend backend = Backend::kScalar;
  std::vector<Part> parts;
  metrics::Histogram* throughput = nullptr;
  mutable CostModel cost;

  // For a Program: its OutputDependencies, and the part that first reads each input or writes
  // each output.
  absl::InlinedVector<uint64_t, 4> dependencies;
  std::vector<uint8_t> readers;
  std::vector<uint8_t> writers;
};

class KernelCache {
 public:
  explicit KernelCache(metrics::Counters& counters, size_t capacity = 4096)
      : counters_(counters), capacity_(capacity) {}

  // For the nodes of one step. `program` is null unless they are elementwise.
  absl::StatusOr<std::shared_ptr<const PreparedKernel>> Get(const Graph& graph, const Ids& nodes,
                                                            const Program* program);

  std::shared_ptr<const PreparedKernel> GetTransfer(Accelerator& gpu, Direction direction);

  void Clear();

 private:
  struct Entry {
    std::shared_ptr<const PreparedKernel> kernel;
    uint64_t last_use;
  };

  absl::StatusOr<std::shared_ptr<const PreparedKernel>> Prepare(const Graph& graph,
                                                                const Ids& nodes,
                                                                const Program* program);

  metrics::Counters& counters_;
  const size_t capacity_;

  std::mutex mutex_;  // Guards the rest.
  absl::flat_hash_map<std::string, Entry> entries_;
  uint64_t uses_ = 0;
  absl::flat_hash_map<std::pair<Accelerator*, Direction>, std::shared_ptr<const PreparedKernel>>
      transfers_;
};

}  // namespace opmux

// A batch with every name resolved, every type inferred and every fault assigned to the values
// that it spoils. It borrows the batch's text and the snapshot's ops.
#pragma once

#include <vector>

#include "server/engine/batch.h"
#include "server/engine/placement.h"
#include "server/registry/registry.h"

namespace opmux {

inline constexpr int kNone = -1;
using Ids = absl::InlinedVector<int, 4>;

struct Graph {
  struct Value {
    absl::string_view name;
    TensorType type;
    int producer = kNone;
    int fault = kNone;
    Accelerator* gpu = nullptr;
    bool read = false;       // By some op.
    bool requested = false;  // As an output.

    // A value that is neither an input nor produced is an elementwise op's float attribute.
    alignas(8) std::array<std::byte, 8> constant = {};
  };

  struct Node {
    const OpDef& def() const { return *op->def; }

    const RegisteredOp* op = nullptr;
    const KernelDef* kernel = nullptr;
    Device* device = nullptr;
    Accelerator* gpu = nullptr;
    Dtype dtype = Dtype::kF32;
    double work = 0;
    Attrs attrs;
    Ids inputs;
    Ids outputs;
    bool live = false;  // It is sound, and some output needs it.
  };

  // Fails only if the batch is wrong as a whole. Unbound ops leave the CPU for their arithmetic's
  // sake only with `offload`.
  static absl::StatusOr<Graph> Build(const Batch& batch, const RegistrySnapshot& registry,
                                     const Devices& devices, bool offload);

  // "op 3 (add): ...".
  Fault FaultOf(int node, const absl::Status& status) const;

  std::vector<Value> values;  // The batch's inputs come first.
  std::vector<Node> nodes;    // One for each of its ops.
  Ids outputs;
  std::vector<Fault> faults;
  std::vector<std::string> warnings;
};

}  // namespace opmux

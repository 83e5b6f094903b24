// A batch with every name resolved, every composite expanded, every type inferred and every fault
// assigned to the values that it spoils. It borrows the batch's text and the scope's ops.
#pragma once

#include <vector>

#include "server/engine/batch.h"
#include "server/engine/placement.h"

namespace opmux {

class StreamState;

inline constexpr int kNone = -1;
using Ids = absl::InlinedVector<int, 4>;

struct Graph {
  struct Value {
    TensorType type;
    int producer = kNone;
    int fault = kNone;
    Accelerator* gpu = nullptr;
    const Constant* constant = nullptr;
    int kept = kNone;                   // In kept_reads.
    bool requested = false;             // As an output.
    std::optional<uint64_t> attribute;  // The bytes of an elementwise op's float attribute.
  };

  // Where an op was written: in the batch, or in the body of one of `calls`.
  struct Site {
    int call = kNone;
    int index = 0;
    const OpDef* def = nullptr;
  };

  struct Node {
    const OpDef& def() const { return *op->def; }
    const Attrs& attrs() const { return fixed_attrs != nullptr ? *fixed_attrs : own_attrs; }

    // A plugin's kernel for an elementwise op is no part of a Program.
    OpKind kind() const {
      const bool apart = def().kind == OpKind::kElementwise && kernel->element == nullptr;
      return apart ? OpKind::kGeneral : def().kind;
    }

    Site site;
    const RegisteredOp* op = nullptr;
    const KernelDef* kernel = nullptr;
    Device* device = nullptr;
    Accelerator* gpu = nullptr;
    Dtype dtype = Dtype::kF32;
    double work = 0;
    Attrs own_attrs;
    const Attrs* fixed_attrs = nullptr;  // A composite's.
    Ids inputs;
    Ids outputs;
    bool live = false;  // Some output needs it.
  };

  struct Output {
    absl::string_view name;
    int value;
    Destination destination = Destination::kReply;
    int fault = kNone;  // That is known before it runs.
  };

  // A name that was looked up among a stream's tensors.
  struct KeptRead {
    absl::string_view name;
    int value;  // kNone if there was none.
  };

  struct Context {
    const OpScope& scope;
    const Devices& devices;
    const StreamState* stream;  // Null outside a stream.
    bool offload;               // Unbound ops may leave the CPU for their arithmetic's sake.
  };

  // Fails only if the batch is wrong as a whole.
  static absl::StatusOr<Graph> Build(const Batch& batch, const Context& context);

  // What its ops come to, once composites are expanded.
  static Extent ExtentOf(const Batch& batch, const OpScope& scope);

  // "op 3 (vision.normalize): op 0 (add): ...".
  Fault FaultAt(Site site, const absl::Status& status) const;

  // Of the batch's op that the site is, or lies within.
  int OpIndex(Site site) const;

  std::vector<Value> values;  // The batch's inputs come first.
  std::vector<Node> nodes;    // The sound ops, in an order that can run.
  std::vector<Site> calls;    // Of composites.
  std::vector<Output> outputs;
  std::vector<KeptRead> kept_reads;
  std::vector<Fault> faults;
  std::vector<std::string> warnings;
  std::vector<std::pair<std::string, std::string>> versions;  // Of composites that are not pinned.
};

}  // namespace opmux

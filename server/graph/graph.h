// A batch with its names resolved, its composites expanded and its types inferred. The graph knows
// no device: passes rewrite it, and the planner then decides where each node runs. It borrows the
// batch's text and the scope's ops.
//
// A fault belongs to values. An op that cannot run has no node, and its outputs carry the fault to
// all that depends on them, so the rest of the batch still runs.
#pragma once

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "server/graph/batch.h"
#include "server/graph/limits.h"
#include "server/memory/constant_copies.h"
#include "server/registry/registry.h"

namespace opmux {

inline constexpr int kNone = -1;
using Ids = absl::InlinedVector<int, 4>;

struct Model;

struct Fault {
  absl::Status status;
  std::optional<uint32_t> op_index;  // Among the batch's ops.
};

struct Graph {
  struct Value {
    TensorType type;
    int producer = kNone;  // In `nodes`.
    int fault = kNone;     // In `faults`.
    const Constant* constant = nullptr;
    int kept = kNone;              // In `kept_reads`.
    const Model* owner = nullptr;  // For a constant: a model in whose every call it is the same.
    bool literal = false;          // Its constant is among `literals`.
  };

  // Where an op was written: in the batch, or in the body of one of `calls`.
  struct Site {
    int call = kNone;
    int index = 0;
    const OpDef* def = nullptr;
    const std::string* label = nullptr;  // What its model calls it.
  };

  struct Node {
    const OpDef& def() const { return *op->def; }
    const Attrs& attrs() const { return composite_attrs != nullptr ? *composite_attrs : own_attrs; }

    Site site;
    const RegisteredOp* op = nullptr;
    absl::string_view binding;  // The device that the caller asked for, or "".
    Dtype dtype = Dtype::kF32;  // Selects the kernel.
    double work = 0;
    Attrs own_attrs;
    const Attrs* composite_attrs = nullptr;
    Ids inputs;
    Ids outputs;
    const Model* model = nullptr;  // The one that it is a part of.
    bool fixed = false;            // Its attributes are the same in every call of that model.
    bool fused = false;            // It may run in one step with the node before it.
  };

  struct Output {
    absl::string_view name;
    int value;
    Destination destination = Destination::kReply;
    int fault = kNone;  // One that is known before the batch runs.
  };

  // A name that was looked up among a stream's kept tensors.
  struct KeptRead {
    absl::string_view name;
    int value;  // kNone if the stream had no such tensor.
  };

  // An input of the batch whose elements decided a shape. The graph holds only for those.
  struct AssumedInput {
    int input;
    std::string bytes;
  };

  int AddValue(Value value);
  int AddFault(Fault fault);

  // A constant that the graph holds. `owner` is set if it is the same in every call of that model.
  int AddLiteral(Tensor tensor, const Model* owner);

  // The first fault that one of the values has, or kNone.
  int FaultAmong(const Ids& ids) const;

  // Puts the site before the message: "op 3 (vision.normalize): op 0 (add): ...".
  Fault FaultAt(Site site, const absl::Status& status) const;

  // The index of the batch's op that the site is, or lies within.
  int OpIndex(Site site) const;

  // Adds a warning the first time that it is given a deprecated op.
  void WarnIfDeprecated(const OpDef& def);

  // Keeps only the listed nodes, in that order, with none fused.
  void KeepNodes(absl::Span<const int> order);

  const RegistrySnapshot* registry = nullptr;  // For the passes, while the scope lives.
  std::vector<Value> values;                   // The batch's inputs come first.
  std::vector<Node> nodes;                     // Each comes after those that it reads.
  std::vector<Site> calls;                     // Where each composite was called.
  std::vector<Output> outputs;
  std::vector<KeptRead> kept_reads;
  std::vector<AssumedInput> assumed_inputs;
  std::vector<std::unique_ptr<const Constant>> literals;  // Constants that only this graph has.
  int64_t literal_bytes = 0;
  bool has_models = false;
  // The op of each layer that MatchLayers has found, and its place by a count that is the same in
  // both branches of a model that has one for a single row.
  std::vector<std::pair<const OpDef*, int>> matched;
  std::vector<Fault> faults;
  std::vector<std::string> warnings;
  absl::flat_hash_set<const OpDef*> deprecated;  // The ops that `warnings` names.
  std::vector<std::pair<std::string, std::string>>
      versions;  // What unpinned composites resolved to.
};

}  // namespace opmux

// The calls that can run as one: those of one version of an op whose inputs differ only in their
// number of rows. Immutable once it is shared, but for its cost.
#pragma once

#include "server/graph/lone_call.h"
#include "server/schedule/stack_cost.h"
#include "server/stack/row_proof.h"

namespace opmux {

struct StackKind {
  // Equal only for kinds that are the same.
  std::string MakeKey() const;

  RowLayout InputLayout(size_t input) const;

  LoneCall CallWith(int64_t rows, const Registry& registry) const;

  // Proves that a call with that many rows, 2 or more, treats each as a lone one. Gives the
  // outputs' layouts. The error is FAILED_PRECONDITION if the op does not take such inputs at all.
  absl::StatusOr<std::vector<RowLayout>> Prove(int64_t rows, const Registry& registry,
                                               Evaluator& evaluator) const;

  // Likewise, and that the layouts are `outputs`.
  absl::Status Check(int64_t rows, const Registry& registry, Evaluator& evaluator) const;

  std::shared_ptr<const RegisteredOp> op;
  std::string binding;
  bool fast = false;
  std::vector<TensorType> inputs;  // With one row.
  Ids axes;                        // Each input's row axis. A scalar has kNone.
  std::string key;
  std::vector<RowLayout> outputs;
  std::unique_ptr<StackCost> cost;
};

}  // namespace opmux

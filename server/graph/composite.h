// An op that is made of other ops, as the registry holds it. Immutable and thread-safe.
#pragma once

#include "server/graph/batch.h"
#include "server/graph/limits.h"
#include "server/memory/constant_copies.h"
#include "server/registry/registry.h"

namespace opmux {

// Its values are numbered: the inputs, then the constants, then the outputs of each op in turn.
struct Composite {
  struct Op {
    std::shared_ptr<const RegisteredOp> op;
    Attrs attrs;
    std::string device;
    std::vector<int> inputs;
  };

  std::vector<Constant> constants;
  std::vector<Op> body;
  std::vector<int> outputs;
  ExpandedSize expanded_size;
  int depth = 1;  // How deeply composites nest in it, counting itself.
  std::vector<InputType> input_types;
  std::string fingerprint;       // The fingerprint of the Definition that it was made from.
  std::shared_ptr<void> charge;  // Its share of the memory budget.
};

}  // namespace opmux

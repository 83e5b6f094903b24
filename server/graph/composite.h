// An op that is made of other ops, as the registry holds it. Immutable and thread-safe.
#pragma once

#include "server/graph/limits.h"
#include "server/graph/model.h"

namespace opmux {

// Its values are numbered: the inputs, then the constants, then the outputs of each op in turn.
struct Composite {
  struct Op {
    std::shared_ptr<const RegisteredOp> op;
    Attrs attrs;  // If some attributes come from tensors, the next two have them all instead.
    std::vector<std::pair<std::string, int>> attr_tensors;
    std::vector<RawAttr> other_attrs;
    std::string device;
    std::string label;
    std::vector<int> inputs;
  };

  struct NamedConstant {
    std::string name;  // Only a weight has one. An update can replace it.
    std::shared_ptr<const Constant> constant;
  };

  std::vector<NamedConstant> constants;
  std::vector<Op> body;
  std::vector<int> outputs;
  ExpandedSize expanded_size;
  int depth = 1;  // How deeply composites nest in it, counting itself.

  std::vector<DeclaredType> input_types;
  std::vector<DeclaredType> output_types;
  std::shared_ptr<const Model> model;  // Null unless it is one.

  std::string fingerprint;       // Equal only if the two differ in nothing but their constants.
  std::shared_ptr<void> charge;  // Its share of the memory budget, beyond its weights'.
};

}  // namespace opmux

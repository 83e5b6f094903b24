// An ONNX graph with its functions inlined, its nodes in order and its values numbered. Immutable.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/graph/graph.h"

namespace opmux::onnx {

struct Operator;

// The operator knows which field its attribute uses.
struct Attribute {
  int64_t i = 0;
  double f = 0;
  std::string s;
  std::vector<int64_t> ints;
  std::vector<double> floats;
  std::vector<std::string> strings;
};

struct FlatNode;

struct Block {
  std::vector<FlatNode> nodes;
  std::vector<int> outputs;
};

struct FlatNode {
  const Operator* op = nullptr;  // Null for If.
  int64_t opset = 0;
  std::string label;        // Its name and its operator.
  std::vector<int> inputs;  // kNone for one that is left out, as in `outputs`.
  std::vector<int> outputs;
  std::vector<std::pair<std::string, std::shared_ptr<const Attribute>>> attributes;
  std::vector<Block> branches;  // An If's: then, and else.
  bool fixed = false;           // It reads only constants, and what follows from them.
};

struct FlatGraph {
  Block main;
  int values = 0;
  std::vector<int> operands;  // The value of each of the composite's inputs and constants.
};

}  // namespace opmux::onnx

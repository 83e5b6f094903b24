// Kernels that compute each element of their outputs from the matching elements of their inputs.
#pragma once

#include "kernels/gpu/commands.h"

namespace opmux::gpu {

// `statements` reads the inputs from v0, v1, ..., in their compute types, and must define the
// variables that `results` names. It may set `failed`, which the report's first word then shows.
struct MapText {
  std::vector<Dtype> inputs;
  std::vector<Dtype> outputs;
  std::vector<std::string> results;
  std::string statements;
};

class Map {
 public:
  explicit Map(const MapText& text);

  // The outputs have `shape`, and the inputs broadcast to it. Add each input, then each output.
  Dispatch Begin(ShapeView shape) const;
  static void AddInput(Dispatch& dispatch, ShapeView shape, ShapeView input, Address address);

 private:
  int pack_;  // Elements that a thread moves at once: 16 bytes of the widest dtype.
  size_t inputs_;
  KernelSource source_;
};

}  // namespace opmux::gpu

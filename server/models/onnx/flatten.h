// Checks a parsed ONNX model, and makes a FlatGraph of it.
#pragma once

#include "opmux/onnx/v1/onnx.pb.h"
#include "server/models/onnx/flat_graph.h"
#include "server/models/onnx/importer.h"

namespace opmux::onnx {

struct Flattened {
  FlatGraph graph;
  std::vector<std::pair<std::string, DeclaredType>> inputs;
  std::vector<std::pair<std::string, DeclaredType>> outputs;
  std::vector<Composite::NamedConstant> constants;
  std::vector<ExternalData> external_data;
  ExpandedSize size = {.has_models = true};
};

// Takes the elements of the model's tensors.
absl::StatusOr<Flattened> Flatten(v1::Model& model, WeightStore& store);

}  // namespace opmux::onnx

// Reads ONNX's element types and tensors.
#pragma once

#include "opmux/onnx/v1/onnx.pb.h"
#include "server/models/onnx/importer.h"

namespace opmux::onnx {

// Nothing for a type that the daemon lacks.
std::optional<Dtype> DtypeOf(int64_t element_type);
std::string NameOfType(int64_t element_type);

// Moves the elements out of the message, whose type the daemon has. If they lie in another file,
// it adds to `external_data` instead.
absl::StatusOr<Tensor> TakeTensor(v1::Tensor& proto, WeightStore& store,
                                  std::vector<ExternalData>& external_data);

}  // namespace opmux::onnx

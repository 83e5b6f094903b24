// Sends an ONNX model's files over one LoadModel call.
#pragma once

#include "client/cpp/endpoint.h"

namespace opmux::internal {

// An error names the file.
absl::StatusOr<RegisteredModel> LoadOnnx(Endpoint& endpoint, const std::string& name,
                                         const std::string& path, const ModelOptions& options);

}  // namespace opmux::internal

// Sends an ONNX model's files over one LoadModel call.
#pragma once

#include "client/cpp/endpoint.h"
#include "opmux/v1/opmux.grpc.pb.h"

namespace opmux::internal {

// An error names the file.
absl::StatusOr<RegisteredModel> LoadOnnx(const Endpoint& endpoint, v1::DispatchService::Stub& stub,
                                         const std::string& name, const std::string& path,
                                         const ModelOptions& options);

}  // namespace opmux::internal

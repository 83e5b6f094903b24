// inference.GRPCInferenceService, the gRPC form of the Open Inference Protocol.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <deque>

#include "server/inference/service.h"
#include "server/rpc/quick_call.h"

namespace opmux::rpc {

class InferenceService final : public grpc::Service {
 public:
  // The protocol outlives it.
  explicit InferenceService(const inference::Service& protocol);

  // Waits for calls on `queue`.
  void Serve(Queue& queue);

  // ServerReady is false from now on.
  void StopServing() { serving_ = false; }

 private:
  UnaryCall::Requester Declare(absl::string_view method);

  const inference::Service& protocol_;
  std::atomic<bool> serving_ = true;
  std::deque<std::string> paths_;  // gRPC keeps pointers to them.
  const UnaryCall::Requester infer_ = Declare("ModelInfer");
  std::vector<QuickMethod> quick_;
};

}  // namespace opmux::rpc

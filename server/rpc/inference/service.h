// inference.GRPCInferenceService, the gRPC form of the Open Inference Protocol.
#pragma once

#include "server/inference/infer_call.h"
#include "server/rpc/engine_method.h"
#include "server/rpc/methods.h"
#include "server/rpc/quick_call.h"

namespace opmux::rpc {

class InferenceService {
 public:
  static constexpr absl::string_view kName = "inference.GRPCInferenceService";

  // The methods and the protocol outlive it.
  InferenceService(Methods& methods, const inference::Service& protocol);

  // Waits for calls on `queue`.
  void Serve(Queue& queue);

  // The replies to ServerLive and ServerReady.
  static absl::Cord Live();
  absl::Cord Ready() const;

  // ServerReady is false from now on.
  void StopServing() { serving_ = false; }

 private:
  class ProtobufCall : public inference::InferCall {
   protected:
    explicit ProtobufCall(const inference::Service& protocol) : InferCall(protocol, codec_) {}

   private:
    inference::ProtobufCodec codec_;
  };

  std::atomic<bool> serving_ = true;
  const EngineMethod<ProtobufCall, const inference::Service&> infer_;
  std::deque<QuickMethod> quick_;
};

}  // namespace opmux::rpc

#include "server/rpc/inference/service.h"

#include <grpcpp/impl/rpc_service_method.h>

#include "inference/grpc_service.pb.h"
#include "server/inference/infer_call.h"
#include "server/rpc/caller.h"

namespace opmux::rpc {
namespace {

// Triton's other methods. They are declared so that their error can name them.
constexpr std::array kUnserved = {"ModelStreamInfer",
                                  "RepositoryModelLoad",
                                  "RepositoryModelUnload",
                                  "SystemSharedMemoryStatus",
                                  "SystemSharedMemoryRegister",
                                  "SystemSharedMemoryUnregister",
                                  "CudaSharedMemoryStatus",
                                  "CudaSharedMemoryRegister",
                                  "CudaSharedMemoryUnregister",
                                  "TraceSetting",
                                  "LogSettings"};

class ModelInferCall final : public UnaryCall, public inference::InferCall {
 public:
  ModelInferCall(Queue& queue, const inference::Service& protocol, const Requester& requester)
      : UnaryCall(queue, requester), InferCall(protocol, codec_), protocol_(protocol) {}

 private:
  void OnStart() override {
    auto client = Admit(daemon_, context_, metrics::Method::kModelInfer);
    if (client.ok()) {
      StartEngineCall(*this, {{self(), this}, *std::move(client)}, request_, context_, queue_);
    } else {
      request_.Clear();
      Finish(client.status());
    }
    Offer(std::make_shared<ModelInferCall>(queue_, protocol_, requester_));
  }

  void OnCancelled() override { Cancel(); }
  void Reply(const absl::StatusOr<absl::Cord>& reply) override { Finish(reply); }

  const inference::Service& protocol_;
  inference::ProtobufCodec codec_;
};

}  // namespace

InferenceService::InferenceService(const inference::Service& protocol) : protocol_(protocol) {
  using enum metrics::Method;
  using Context = grpc::ServerContext;
  // As for gRPC's own health service, these two need no token.
  quick_.push_back({Declare("ServerLive"), [](const Context&, const absl::Cord&) {
                      ::inference::ServerLiveResponse response;
                      response.set_live(true);
                      return absl::Cord(response.SerializeAsString());
                    }});
  quick_.push_back({Declare("ServerReady"), [this](const Context&, const absl::Cord&) {
                      ::inference::ServerReadyResponse response;
                      response.set_ready(serving_);
                      return absl::Cord(response.SerializeAsString());
                    }});
  for (const metrics::Method method : {kServerMetadata, kModelReady, kModelMetadata, kModelConfig,
                                       kModelStatistics, kRepositoryIndex}) {
    const auto answer = [this, method](const Context& context,
                                       const absl::Cord& bytes) -> absl::StatusOr<absl::Cord> {
      OPMUX_ASSIGN_OR_RETURN(const auto caller, Admit(protocol_.daemon(), context, method));
      return protocol_.Answer(method, *caller, bytes);
    };
    quick_.push_back({Declare(metrics::kMethodNames[static_cast<size_t>(method)]), answer});
  }
  for (const char* name : kUnserved) {
    const auto answer = [this, name](const Context& context,
                                     const absl::Cord&) -> absl::StatusOr<absl::Cord> {
      OPMUX_ASSIGN_OR_RETURN(const auto caller, Admit(protocol_.daemon(), context, kOther));
      return protocol_.daemon().Refuse(kOther, *caller, inference::NotServed(name));
    };
    quick_.push_back({Declare(name), answer});
  }
}

void InferenceService::Serve(Queue& queue) {
  for (int i = 0; i < kWaitingCalls; ++i) {
    Call::Offer(std::make_shared<ModelInferCall>(queue, protocol_, infer_));
  }
  for (const QuickMethod& method : quick_) method.Serve(queue);
}

// What generated code does for a raw method, which would need the method in the .proto.
UnaryCall::Requester InferenceService::Declare(absl::string_view method) {
  const auto index = static_cast<int>(paths_.size());
  const std::string& path =
      paths_.emplace_back(absl::StrCat("/inference.GRPCInferenceService/", method));
  using Method = grpc::internal::RpcServiceMethod;
  auto declared = std::make_unique<Method>(path.c_str(), Method::NORMAL_RPC, nullptr);
  declared->SetServerApiType(Method::ApiType::RAW);
  AddMethod(declared.release());
  return [this, index](auto*... arguments) { RequestAsyncUnary(index, arguments...); };
}

}  // namespace opmux::rpc

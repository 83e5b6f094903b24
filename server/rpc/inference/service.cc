#include "server/rpc/inference/service.h"

#include "inference/grpc_service.pb.h"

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

}  // namespace

InferenceService::InferenceService(Methods& methods, const inference::Service& protocol)
    : infer_(methods.Declare(kName, "ModelInfer"), metrics::Method::kModelInfer, protocol) {
  using enum metrics::Method;
  service::Daemon& daemon = protocol.daemon();
  // As for gRPC's own health service, these two need no token.
  quick_.push_back(QuickMethod::ForAnyone(methods.Declare(kName, "ServerLive"),
                                          [](const absl::Cord&) { return Live(); }));
  quick_.push_back(QuickMethod::ForAnyone(methods.Declare(kName, "ServerReady"),
                                          [this](const absl::Cord&) { return Ready(); }));
  for (const metrics::Method method : {kServerMetadata, kModelReady, kModelMetadata, kModelConfig,
                                       kModelStatistics, kRepositoryIndex}) {
    const auto answer = [&protocol, method](const metrics::Client& caller,
                                            const absl::Cord& request) {
      return protocol.Answer(method, caller, request);
    };
    const absl::string_view name = metrics::kMethodNames[static_cast<size_t>(method)];
    quick_.push_back(QuickMethod::ForCallers(methods.Declare(kName, name), daemon, method, answer));
  }
  for (const char* name : kUnserved) {
    const auto refuse = [&daemon, name](const grpc::ServerContext& context) -> absl::Status {
      OPMUX_ASSIGN_OR_RETURN(const auto caller, Admit(daemon, context, kOther));
      return daemon.Refuse(kOther, *caller, inference::NotServed(name));
    };
    quick_.push_back({methods.Declare(kName, name), refuse});
  }
}

void InferenceService::Serve(Queue& queue) {
  infer_.Serve(queue);
  for (const QuickMethod& method : quick_) method.Serve(queue);
}

absl::Cord InferenceService::Live() {
  ::inference::ServerLiveResponse response;
  response.set_live(true);
  return absl::Cord(response.SerializeAsString());
}

absl::Cord InferenceService::Ready() const {
  ::inference::ServerReadyResponse response;
  response.set_ready(serving_);
  return absl::Cord(response.SerializeAsString());
}

}  // namespace opmux::rpc

#include "client/cpp/endpoint.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include "absl/strings/str_cat.h"

namespace opmux::internal {
namespace {

std::shared_ptr<grpc::Channel> Connect(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The daemon's --max_message decides.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

void Apply(const CallOptions& options, grpc::ClientContext& context) {
  if (options.timeout) context.set_deadline(std::chrono::system_clock::now() + *options.timeout);
}

Endpoint::Endpoint(const std::string& address) : address_(address), channel_(Connect(address)) {}

std::unique_ptr<Endpoint::Reader> Endpoint::StartBatch(grpc::ClientContext& context,
                                                       const grpc::ByteBuffer& request,
                                                       grpc::CompletionQueue& queue) const {
  grpc::TemplatedGenericStub<grpc::ByteBuffer, v1::ExecuteBatchResponse> stub(channel_);
  std::unique_ptr<Reader> reader =
      stub.PrepareUnaryCall(&context, "/opmux.v1.DispatchService/ExecuteBatch", request, &queue);
  reader->StartCall();
  return reader;
}

absl::Status Endpoint::Translate(const grpc::Status& status) const {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  if (code == absl::StatusCode::kUnavailable && channel_->GetState(false) != GRPC_CHANNEL_READY) {
    return absl::UnavailableError(
        absl::StrCat("cannot reach opmuxd at ", address_, ": ", status.error_message()));
  }
  return absl::Status(code, status.error_message());
}

}  // namespace opmux::internal

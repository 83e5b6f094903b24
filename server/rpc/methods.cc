#include "server/rpc/methods.h"

#include <grpcpp/impl/rpc_service_method.h>

#include "absl/strings/str_cat.h"

namespace opmux::rpc {

// What generated code does for a raw method.
const Requester& Methods::Declare(absl::string_view service, absl::string_view method) {
  using Method = grpc::internal::RpcServiceMethod;
  const auto index = static_cast<int>(paths_.size());
  const std::string& path = paths_.emplace_back(absl::StrCat("/", service, "/", method));
  auto declared = std::make_unique<Method>(path.c_str(), Method::BIDI_STREAMING, nullptr);
  declared->SetServerApiType(Method::ApiType::RAW);
  AddMethod(declared.release());
  return requesters_.emplace_back([this, index](grpc::ServerContext* context, Wire* wire,
                                                grpc::ServerCompletionQueue* queue, void* tag) {
    RequestAsyncBidiStreaming(index, context, wire, queue, queue, tag);
  });
}

}  // namespace opmux::rpc

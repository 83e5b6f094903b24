#include "server/rpc/reflection.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include "grpc/reflection/v1alpha/reflection.pb.h"
#include "server/rpc/dispatch/service.h"
#include "server/rpc/health.h"
#include "server/rpc/inference/service.h"
#include "server/wire/scan.h"

namespace opmux::rpc {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
using grpc::reflection::v1alpha::ServerReflectionRequest;
using grpc::reflection::v1alpha::ServerReflectionResponse;

constexpr absl::string_view kReflectionName = "grpc.reflection.v1alpha.ServerReflection";

// The file first, and then all that it imports.
void AddFiles(const FileDescriptor& first, ServerReflectionResponse& response) {
  std::vector<const FileDescriptor*> files = {&first};
  for (size_t next = 0; next < files.size(); ++next) {
    const FileDescriptor& file = *files[next];
    google::protobuf::FileDescriptorProto described;
    file.CopyTo(&described);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        described.SerializeAsString());
    for (int i = 0; i < file.dependency_count(); ++i) {
      if (std::ranges::count(files, file.dependency(i)) == 0) files.push_back(file.dependency(i));
    }
  }
}

// None of the daemon's messages has extensions.
ServerReflectionResponse Reflect(const ServerReflectionRequest& request) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  ServerReflectionResponse response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  if (request.has_list_services()) {
    for (const absl::string_view name :
         {DispatchService::kName, InferenceService::kName, Health::kName, kReflectionName}) {
      response.mutable_list_services_response()->add_service()->set_name(std::string(name));
    }
  } else if (const std::string& type = request.all_extension_numbers_of_type();
             pool.FindMessageTypeByName(type) != nullptr) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(type);
  } else if (const FileDescriptor* file =
                 request.has_file_by_filename()
                     ? pool.FindFileByName(request.file_by_filename())
                     : pool.FindFileContainingSymbol(request.file_containing_symbol())) {
    AddFiles(*file, response);
  } else {
    response.mutable_error_response()->set_error_code(grpc::NOT_FOUND);
    response.mutable_error_response()->set_error_message("the daemon has no such file or symbol");
  }
  return response;
}

class ReflectionCall final : public Call {
 public:
  ReflectionCall(Queue& queue, const Requester& requester) : Call(queue, requester) {}

 private:
  void OnStart() override {
    Offer(std::make_shared<ReflectionCall>(queue_, requester_));
    Read(Inflow::Size::kSmall);
  }

  void OnRead(std::optional<absl::Cord> bytes) override {
    if (!bytes) return Finish(absl::OkStatus());
    ServerReflectionRequest request;
    const absl::Status status = wire::ParseSmall(*bytes, request);
    status.ok() ? Write(absl::Cord(Reflect(request).SerializeAsString())) : Finish(status);
  }

  void OnWritten(bool ok) override {
    ok ? Read(Inflow::Size::kSmall) : Finish(absl::CancelledError());
  }
};

}  // namespace

Reflection::Reflection(Methods& methods)
    : requester_(methods.Declare(kReflectionName, "ServerReflectionInfo")) {}

void Reflection::Serve(Queue& queue) const {
  Call::Offer(std::make_shared<ReflectionCall>(queue, requester_));
}

}  // namespace opmux::rpc

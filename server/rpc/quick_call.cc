#include "server/rpc/quick_call.h"

namespace opmux::rpc {
namespace {

class QuickCall final : public UnaryCall {
 public:
  QuickCall(Queue& queue, const QuickMethod& method)
      : UnaryCall(queue, method.requester), method_(method) {}

 private:
  void OnStart() override {
    method_.Serve(queue_);
    Finish(method_.answer(context_, request_));
  }

  const QuickMethod& method_;
};

}  // namespace

absl::Status ParseSmall(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  constexpr size_t kLargest = 16 << 10;
  if (bytes.Length() > kLargest) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a ", message.GetTypeName(), " may have at most ", FormatBytes(kLargest)));
  }
  OPMUX_RETURN_IF_ERROR(Scan(bytes, *message.GetDescriptor()).status());
  return Parse(bytes, message);
}

grpc::ByteBuffer Serialize(const google::protobuf::Message& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

void QuickMethod::Serve(Queue& queue) const {
  Call::Offer(std::make_shared<QuickCall>(queue, *this));
}

}  // namespace opmux::rpc

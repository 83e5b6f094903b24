#include "tests/e2e/calls.h"

#include <grpcpp/support/proto_buffer_reader.h>

namespace opmux::test {

absl::StatusOr<v1::ExecuteBatchResponse> Calls::Call::Response() const {
  if (!status.ok()) {
    return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  }
  grpc::ByteBuffer bytes = reply;
  grpc::ProtoBufferReader reader(&bytes);
  v1::ExecuteBatchResponse response;
  if (!response.ParseFromZeroCopyStream(&reader)) return absl::DataLossError("unparsable reply");
  return response;
}

Calls::~Calls() {
  for (Call& call : calls_) call.context.TryCancel();
  Finish();
}

Calls::Call& Calls::Start(const std::string& bytes, const CallOptions& options,
                          const std::string& method) {
  Call& call = calls_.emplace_back();
  if (options.timeout)
    call.context.set_deadline(std::chrono::system_clock::now() + *options.timeout);
  const grpc::Slice slice(bytes);
  const auto reader = stub_.PrepareUnaryCall(&call.context, method, {&slice, 1}, &queue_);
  reader->StartCall();
  reader->Finish(&call.reply, &call.status, &call);
  return call;
}

const std::deque<Calls::Call>& Calls::Finish() {
  void* tag = nullptr;
  for (bool ok = false; ended_ < calls_.size(); ++ended_) queue_.Next(&tag, &ok);
  return calls_;
}

absl::StatusOr<v1::ExecuteBatchResponse> SendBytes(const Client& client, const std::string& bytes,
                                                   const std::string& method) {
  Calls calls(client);
  calls.Start(bytes, {}, method);
  return calls.Finish().front().Response();
}

v1::ExecuteBatchRequest LongWork(int products) {
  v1::ExecuteBatchRequest request;
  AddInput(request, "x", MakeScalar(1.0F / 1024));
  AddOp(request, "expand", {"x"}, {"0"}, {{"shape", {1024, 1024}}});
  for (int i = 0; i < products; ++i) {
    AddOp(request, "matmul", {std::to_string(i), "0"}, {std::to_string(i + 1)});
  }
  AddOp(request, "amax", {std::to_string(products)}, {"top"});
  AddOp(request, "div", {"top", "x"}, {"y"});
  return request;
}

v1::GetStatsResponse::Device CpuOf(const Client& client) {
  return client.GetStats().value().devices(0);
}

absl::StatusOr<std::vector<float>> Floats(const absl::StatusOr<v1::ExecuteBatchResponse>& response,
                                          int result) {
  if (!response.ok()) return response.status();
  const absl::StatusOr<v1::Tensor> tensor = TensorOf(response->results().at(result));
  return tensor.ok() ? ValuesOf<float>(*tensor) : tensor.status();
}

bool ComesToRest(const Client& client) {
  return Eventually([&] {
    const v1::GetStatsResponse stats = client.GetStats().value();
    uint64_t held = stats.open_streams() + stats.shared_regions();
    for (const auto& device : stats.devices()) held += device.memory_used_bytes();
    return held == 0;
  });
}

double MetricValue(const std::string& metrics, const std::string& series) {
  const size_t at = metrics.find("\n" + series + " ");
  return at == std::string::npos ? -1 : std::stod(metrics.substr(at + series.size() + 2));
}

SharingDaemon::SharingDaemon(Arguments flags)
    : Daemon((flags.push_back("--memory_socket=" + File("memory")), flags)) {}

}  // namespace opmux::test

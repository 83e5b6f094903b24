// Ways to call and watch a daemon that the client library does not offer.
#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <deque>
#include <string>

#include "tests/support/process.h"

namespace opmux::test {

inline constexpr const char* kExecuteBatch = "/opmux.v1.DispatchService/ExecuteBatch";

// Unary calls in flight together, with any bytes as the request.
class Calls {
 public:
  struct Call {
    absl::StatusOr<v1::ExecuteBatchResponse> Response() const;

    grpc::ClientContext context;
    grpc::ByteBuffer reply;
    grpc::Status status;
  };

  explicit Calls(const Client& client) : stub_(client.channel()) {}
  ~Calls();

  Call& Start(const std::string& bytes, const CallOptions& options = {},
              const std::string& method = kExecuteBatch);

  // Returns all calls so far, ended.
  const std::deque<Call>& Finish();

 private:
  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  std::deque<Call> calls_;
  size_t ended_ = 0;
};

absl::StatusOr<v1::ExecuteBatchResponse> SendBytes(const Client& client, const std::string& bytes,
                                                   const std::string& method = kExecuteBatch);

// A small request for `products` products of 1024 x 1024 matrices, each about 20 ms on two cores.
// Its result is 1.
v1::ExecuteBatchRequest LongWork(int products);

v1::GetStatsResponse::Device CpuOf(const Client& client);

// A result's elements, or its or the batch's error.
absl::StatusOr<std::vector<float>> Floats(const absl::StatusOr<v1::ExecuteBatchResponse>& response,
                                          int result = 0);

// Whether the daemon comes to hold no memory, stream or region.
bool ComesToRest(const Client& client);

// From the text of /metrics.
double MetricValue(const std::string& metrics, const std::string& series);

// A daemon with a memory socket.
class SharingDaemon : private TempDir, public Daemon {
 public:
  explicit SharingDaemon(Arguments flags = {});

  std::string socket() const { return File("memory"); }
  SharedMemory Share(size_t bytes) const { return SharedMemory::Create(bytes, socket()).value(); }
};

}  // namespace opmux::test

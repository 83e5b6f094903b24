// A second gRPC server, for the connections that come while the daemon is at --max_connections. It
// answers health probes, so that a full daemon is not taken for a dead one, and tells other calls
// why they cannot be served. It keeps a connection for two seconds at most. Thread-safe.
#pragma once

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/core/cancellation.h"

namespace opmux::rpc {

class ProbeServer {
 public:
  // Gives the reply for a method's path. No request is read.
  using Answer = std::function<absl::StatusOr<absl::Cord>(absl::string_view path)>;

  explicit ProbeServer(Answer answer);
  ~ProbeServer();

  // For adding entrances, before Start.
  grpc::ServerBuilder& builder() { return builder_; }
  bool Start();

  // To be called for each connection. Its thread rests without one, since it would compete with
  // the network threads for all sockets.
  void Wake();

 private:
  struct Visit;

  void Offer();
  void Serve();

  const Answer answer_;
  grpc::AsyncGenericService service_;
  grpc::ServerBuilder builder_;
  const std::unique_ptr<grpc::ServerCompletionQueue> events_ = builder_.AddCompletionQueue();
  std::unique_ptr<grpc::Server> server_;
  std::thread thread_;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable woken_;
  Time awake_until_;
  bool stopping_ = false;
};

}  // namespace opmux::rpc

// One daemon, and the choice between its local socket and gRPC. Thread-safe.
#pragma once

#include <atomic>

#include "client/cpp/grpc_channel.h"
#include "client/cpp/local_channel.h"
#include "opmux/client.h"

namespace opmux::internal {

Deadline DeadlineOf(const CallOptions& options);

class Endpoint {
 public:
  explicit Endpoint(const ClientSettings& settings);

  bool balances() const { return settings_.balance; }
  const std::string& memory_socket() const { return memory_socket_; }

  // Whether a request may be sent.
  absl::Status Check(bool writes_shared = false) const;

  absl::Status Call(Method method, const Bytes& request, MessageLite& reply, Deadline deadline);
  absl::StatusOr<std::unique_ptr<Duplex>> Open(Method method, Deadline deadline);

  // Null while calls go over gRPC.
  LocalChannel* local() { return local_ && !prefers_grpc_ ? &*local_ : nullptr; }
  GrpcChannel& grpc();

  // Learns from a call's end. Returns true if that call should now be made over gRPC.
  bool TurnsToGrpc(const absl::Status& status);

 private:
  ClientSettings settings_;
  std::string token_;
  absl::Status fault_;
  std::string memory_socket_;
  std::optional<LocalChannel> local_;
  std::atomic<bool> prefers_grpc_ = false;
  std::once_flag grpc_started_;
  std::shared_ptr<GrpcChannel> grpc_;
};

}  // namespace opmux::internal

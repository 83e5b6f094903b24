// A daemon's address and the channel to it, which copies share. Thread-safe.
#pragma once

#include <grpcpp/security/credentials.h>
#include <grpcpp/support/async_unary_call.h>
#include <grpcpp/support/byte_buffer.h>

#include <memory>
#include <string>

#include "opmux/client.h"

namespace opmux::internal {

inline constexpr const char* kExecuteBatch = "/opmux.v1.DispatchService/ExecuteBatch";
inline constexpr const char* kExecutePrepared = "/opmux.v1.DispatchService/ExecutePrepared";

// The status of a failed call, or of a stream's batch.
absl::Status MakeStatus(int code, const std::string& message, bool nothing_ran);

class Endpoint {
 public:
  using Deadline = std::optional<std::chrono::system_clock::time_point>;

  static Deadline DeadlineOf(const CallOptions& options);

  explicit Endpoint(const ClientSettings& settings);

  bool balances() const { return settings_.balance; }

  // Whether a batch may be sent.
  absl::Status Check(bool writes_shared) const;

  void Apply(Deadline deadline, grpc::ClientContext& context) const;

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  // Starts a call with a serialised request. The queue gives `tag` once the call has ended.
  void Start(const char* method, grpc::ClientContext& context, const grpc::ByteBuffer& request,
             google::protobuf::MessageLite& reply, grpc::Status& status,
             grpc::CompletionQueue& queue, void* tag) const;

  // Names the address when the daemon is out of reach.
  absl::Status Translate(const grpc::Status& status) const;

 private:
  absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> LoadCredentials();

  ClientSettings settings_;
  std::string authorization_;
  absl::Status fault_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace opmux::internal

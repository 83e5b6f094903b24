// A daemon's address and the channel to it, which copies share. Thread-safe.
#pragma once

#include <grpcpp/security/credentials.h>
#include <grpcpp/support/async_unary_call.h>
#include <grpcpp/support/byte_buffer.h>

#include <memory>
#include <string>

#include "opmux/client.h"

namespace opmux::internal {

class Endpoint {
 public:
  using Reader = grpc::ClientAsyncResponseReader<v1::ExecuteBatchResponse>;

  explicit Endpoint(const ClientSettings& settings);

  // Whether a batch may be sent.
  absl::Status Check(bool writes_shared) const;

  void Apply(const CallOptions& options, grpc::ClientContext& context) const;

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  // An ExecuteBatch call with a serialised request. The reader's memory belongs to the context.
  std::unique_ptr<Reader> StartBatch(grpc::ClientContext& context, const grpc::ByteBuffer& request,
                                     grpc::CompletionQueue& queue) const;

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

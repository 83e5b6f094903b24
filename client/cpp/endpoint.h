// A daemon's address and the channel to it, which copies share. Thread-safe.
#pragma once

#include <grpcpp/support/async_unary_call.h>
#include <grpcpp/support/byte_buffer.h>

#include <memory>
#include <string>

#include "opmux/client.h"

namespace opmux::internal {

void Apply(const CallOptions& options, grpc::ClientContext& context);

class Endpoint {
 public:
  using Reader = grpc::ClientAsyncResponseReader<v1::ExecuteBatchResponse>;

  explicit Endpoint(const std::string& address);

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  // An ExecuteBatch call with a serialised request. The reader's memory belongs to the context.
  std::unique_ptr<Reader> StartBatch(grpc::ClientContext& context, const grpc::ByteBuffer& request,
                                     grpc::CompletionQueue& queue) const;

  // Names the address when the daemon is out of reach.
  absl::Status Translate(const grpc::Status& status) const;

 private:
  std::string address_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace opmux::internal

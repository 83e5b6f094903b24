// Calls over gRPC, which starts when the first of these is made. Thread-safe, and owned by a
// shared_ptr.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include "client/cpp/channel.h"
#include "opmux/settings.h"

namespace opmux::internal {

bool UsesTls(const ClientSettings& settings);

class GrpcChannel : public std::enable_shared_from_this<GrpcChannel> {
 public:
  GrpcChannel(ClientSettings settings, const std::string& token);

  absl::Status Call(Method method, const Bytes& request, MessageLite& reply,
                    Deadline deadline) const;
  std::unique_ptr<Duplex> Open(Method method, Deadline deadline) const;
  std::shared_ptr<CallQueue> NewQueue() const;

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

 private:
  template <class Request, class Response>
  class Stream;
  class Queue;

  void Apply(Deadline deadline, grpc::ClientContext& context) const;

  // The queue gives `tag` once the call has ended.
  void Start(const AsyncCall& call, grpc::ClientContext& context, grpc::Status& status,
             grpc::CompletionQueue& queue, void* tag) const;

  // Names the address when the daemon is out of reach.
  absl::Status Translate(const grpc::Status& status) const;

  const ClientSettings settings_;
  const std::string authorization_;
  absl::Status fault_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace opmux::internal

// A client's calls in flight, and the thread that runs their callbacks. Thread-safe. It polls a
// completion queue, because gRPC 1.51's callback API can leave a reply waiting for tens of
// milliseconds in an idle process. The thread starts with the first call.
#pragma once

#include <memory>
#include <mutex>
#include <thread>

#include "client/cpp/prepared_state.h"

namespace opmux::internal {

class AsyncCalls {
 public:
  explicit AsyncCalls(const Endpoint& endpoint) : endpoint_(endpoint) {}

  // Cancels the calls, and waits for their callbacks unless it is called from one.
  ~AsyncCalls();

  void Start(const grpc::ByteBuffer& request, BatchCallback done, const CallOptions& options);
  void Start(std::shared_ptr<PreparedState> batch, BatchCallback done, const CallOptions& options);

 private:
  class Queue;

  Queue& queue();

  const Endpoint& endpoint_;
  std::once_flag started_;
  std::shared_ptr<Queue> queue_;  // The thread shares it, since a callback may destroy this.
  std::thread thread_;
};

}  // namespace opmux::internal

// A client's calls in flight in one process, and the threads that run their callbacks, one at a
// time. A thread starts with the first call that goes its way. Thread-safe, and owned by a
// shared_ptr.
#pragma once

#include <thread>

#include "client/cpp/endpoint.h"
#include "client/cpp/prepared_state.h"

namespace opmux::internal {

class AsyncCalls : public std::enable_shared_from_this<AsyncCalls> {
 public:
  explicit AsyncCalls(std::shared_ptr<Endpoint> endpoint) : endpoint_(std::move(endpoint)) {}

  void Start(Bytes batch, BatchCallback done, Deadline deadline);
  void Start(std::shared_ptr<PreparedRun> run, BatchCallback done, Deadline deadline);

  // Cancels the calls, and waits for their callbacks unless it is called from one.
  void Close();

  // Whether a fork has left its threads behind.
  bool inherited() const { return depth_ != ForkDepth(); }

 private:
  struct Way {
    std::shared_ptr<CallQueue> queue;
    std::thread thread;
  };

  void Send(const AsyncCall& call, LocalChannel* local);

  const std::shared_ptr<Endpoint> endpoint_;
  const uint64_t depth_ = ForkDepth();
  std::mutex one_callback_;

  std::mutex mutex_;  // Guards the rest.
  Way local_;
  Way grpc_;
  bool closed_ = false;
};

}  // namespace opmux::internal

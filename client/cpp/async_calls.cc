#include "client/cpp/async_calls.h"

#include <unordered_set>

namespace opmux::internal {

class AsyncCalls::Queue {
 public:
  explicit Queue(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  void Start(const grpc::ByteBuffer& request, BatchCallback done, const CallOptions& options) {
    std::unique_lock lock(mutex_);
    if (closed_) {
      lock.unlock();
      return done(absl::CancelledError("the client is being destroyed"));
    }
    auto* call = new Call{.done = std::move(done)};  // Serve takes it back from the tag.
    calls_.insert(call);
    endpoint_.Apply(options, call->context);
    endpoint_.StartBatch(call->context, request, queue_)
        ->Finish(&call->response, &call->status, call);
  }

  // Returns once the queue is closed, and every callback has run.
  void Serve() {
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
      const std::unique_ptr<Call> call(static_cast<Call*>(tag));
      {
        const std::lock_guard lock(mutex_);
        calls_.erase(call.get());
      }
      call->done(call->status.ok() ? BatchReply(std::move(call->response))
                                   : BatchReply(endpoint_.Translate(call->status)));
    }
  }

  void Close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    for (Call* call : calls_) call->context.TryCancel();
    queue_.Shutdown();
  }

 private:
  struct Call {
    BatchCallback done;
    grpc::ClientContext context{};
    v1::ExecuteBatchResponse response;
    grpc::Status status;
  };

  const Endpoint endpoint_;
  grpc::CompletionQueue queue_;

  std::mutex mutex_;
  std::unordered_set<Call*> calls_;  // Guarded by mutex_.
  bool closed_ = false;              // Guarded by mutex_.
};

AsyncCalls::~AsyncCalls() {
  if (!thread_.joinable()) return;
  queue_->Close();
  if (thread_.get_id() == std::this_thread::get_id()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void AsyncCalls::Start(const grpc::ByteBuffer& request, BatchCallback done,
                       const CallOptions& options) {
  std::call_once(started_, [this] {
    queue_ = std::make_shared<Queue>(endpoint_);
    thread_ = std::thread(&Queue::Serve, queue_);
  });
  queue_->Start(request, std::move(done), options);
}

}  // namespace opmux::internal

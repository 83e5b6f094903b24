#include "client/cpp/async_calls.h"

#include <unordered_set>

namespace opmux::internal {

class AsyncCalls::Queue {
 public:
  explicit Queue(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  // `request` is a plain batch's.
  void Start(BatchCallback done, Endpoint::Deadline deadline, std::unique_ptr<PreparedRun> run,
             const grpc::ByteBuffer& request = {}) {
    std::unique_lock lock(mutex_);
    if (closed_) {
      lock.unlock();
      return done(absl::CancelledError("the client is being destroyed"));
    }
    auto* call = new Call{std::move(done), deadline, std::move(run)};  // Serve takes it back.
    calls_.insert(call);
    endpoint_.Apply(deadline, call->context);
    if (call->run == nullptr) {
      endpoint_.Start(kExecuteBatch, call->context, request, call->response, call->status, queue_,
                      call);
    } else {
      endpoint_.Start(call->run->method(), call->context, call->run->Request(), call->run->reply(),
                      call->status, queue_, call);
    }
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
      if (!call->status.ok()) {
        call->done(endpoint_.Translate(call->status));
      } else if (call->run != nullptr && !call->run->Finish()) {
        Start(std::move(call->done), call->deadline, std::move(call->run));
      } else {
        if (call->run != nullptr) call->run->MoveResponseTo(call->response);
        call->done(std::move(call->response));
      }
    }
  }

  void Close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    for (Call* call : calls_) call->context.TryCancel();
    queue_.Shutdown();
  }

 private:
  // One request on the wire. A prepared run may take a second.
  struct Call {
    BatchCallback done;
    Endpoint::Deadline deadline;
    std::unique_ptr<PreparedRun> run;  // Null for a plain batch.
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

AsyncCalls::Queue& AsyncCalls::queue() {
  std::call_once(started_, [this] {
    queue_ = std::make_shared<Queue>(endpoint_);
    thread_ = std::thread(&Queue::Serve, queue_);
  });
  return *queue_;
}

void AsyncCalls::Start(const grpc::ByteBuffer& request, BatchCallback done,
                       const CallOptions& options) {
  queue().Start(std::move(done), Endpoint::DeadlineOf(options), nullptr, request);
}

void AsyncCalls::Start(std::shared_ptr<PreparedState> batch, BatchCallback done,
                       const CallOptions& options) {
  queue().Start(std::move(done), Endpoint::DeadlineOf(options),
                std::make_unique<PreparedRun>(std::move(batch), endpoint_));
}

}  // namespace opmux::internal

#include "client/cpp/async_calls.h"

namespace opmux::internal {
namespace {

thread_local const AsyncCalls* calling_back = nullptr;  // Whose queue this thread serves.

}  // namespace

void AsyncCalls::Start(Bytes batch, BatchCallback done, Deadline deadline) {
  const auto response = std::make_shared<v1::ExecuteBatchResponse>();
  Send({Method::kExecuteBatch, std::move(batch), deadline, response.get(),
        [response, done = std::move(done)](absl::Status status) {
          status.ok() ? done(std::move(*response)) : done(std::move(status));
        }},
       endpoint_->local());
}

// A prepared run may take a second request.
void AsyncCalls::Start(std::shared_ptr<PreparedRun> run, BatchCallback done, Deadline deadline) {
  Send({run->method(), run->Request(), deadline, &run->reply(),
        [this, run, deadline, done = std::move(done)](absl::Status status) {
          if (!status.ok()) return done(std::move(status));
          if (!run->Finish()) return Start(run, done, deadline);
          v1::ExecuteBatchResponse response;
          run->MoveResponseTo(response);
          done(std::move(response));
        }},
       endpoint_->local());
}

void AsyncCalls::Send(const AsyncCall& call, LocalChannel* local) {
  AsyncCall wrapped = {call.method, call.request, call.deadline, call.reply,
                       [this, call](absl::Status status) {
                         if (endpoint_->TurnsToGrpc(status)) return Send(call, nullptr);
                         const std::lock_guard lock(one_callback_);
                         call.done(std::move(status));
                       }};
  std::unique_lock lock(mutex_);
  Way& way = local != nullptr ? local_ : grpc_;
  if (way.queue == nullptr && !closed_) {
    way.queue = local != nullptr ? local->NewQueue() : endpoint_->grpc().NewQueue();
    // The thread keeps this alive, since a callback may destroy the client.
    way.thread = std::thread([self = shared_from_this(), queue = way.queue] {
      calling_back = self.get();
      queue->Serve();
    });
  }
  const std::shared_ptr<CallQueue> queue = way.queue;
  lock.unlock();
  if (queue == nullptr || !queue->Start(wrapped)) {
    call.done(absl::CancelledError("the client is being destroyed"));
  }
}

void AsyncCalls::Close() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  for (Way* way : {&local_, &grpc_}) {
    if (way->queue == nullptr) continue;
    way->queue->Close();
    calling_back == this ? way->thread.detach() : way->thread.join();
  }
}

}  // namespace opmux::internal

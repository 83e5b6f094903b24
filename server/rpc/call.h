// Calls on a completion queue. One thread serves each queue, so a call's events never overlap. A
// call keeps itself alive until gRPC has returned every tag that it was given.
#pragma once

#include <grpcpp/completion_queue.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_unary_call.h>
#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

namespace opmux::rpc {

struct Queue {
  std::unique_ptr<grpc::ServerCompletionQueue> events;
  std::atomic<int> calls = 0;   // Call objects that exist, with a client or waiting for one.
  std::atomic<int> unsent = 0;  // Calls that have a client, and have not sent their last byte.

  // For the queue's thread only.
  bool polling = false;       // The engine wants to know whether more calls are ready.
  uint32_t lone_batches = 0;  // How many batches in a row arrived while no other call was open.
};

grpc::Status ToGrpc(const absl::Status& status);

class Call {
 public:
  // What the queue's thread does with each tag.
  static void Deliver(void* tag, bool ok);

  // Has `call` wait for a client.
  static void Offer(std::shared_ptr<Call> call);

  virtual ~Call() = default;

 protected:
  explicit Call(Queue& queue) : queue_(queue), counted_(&queue.calls) { ++queue.calls; }

  // Asks gRPC for a call of this kind.
  virtual void Request(void* tag) = 0;

  // A client has called. Offers a successor, and leads to exactly one use of finish_tag.
  virtual void OnStart() = 0;

  virtual void OnRead(bool /*ok*/) {}
  virtual void OnWritten(bool /*ok*/) {}
  virtual void OnCancelled() {}

  // On the queue's thread. A read may end after the call has finished.
  void* read_tag() {
    ++last_events_;
    return &read_;
  }
  void* write_tag() { return &written_; }
  void* finish_tag() { return &finished_; }
  const std::shared_ptr<Call>& self() const { return self_; }

  Queue& queue_;

 private:
  enum class Kind : uint8_t { kStarted, kRead, kWritten, kFinished, kDone };
  struct Tag {
    Call* call;
    Kind kind;
  };
  struct Uncount {
    void operator()(std::atomic<int>* count) const { --*count; }
  };

  // Before the context, so that the count falls only when that is gone.
  std::unique_ptr<std::atomic<int>, Uncount> counted_;
  Tag started_ = {this, Kind::kStarted};
  Tag read_ = {this, Kind::kRead};
  Tag written_ = {this, Kind::kWritten};
  Tag finished_ = {this, Kind::kFinished};
  Tag done_ = {this, Kind::kDone};
  int last_events_ = 2;  // kFinished, kDone and any kRead, which come in any order.
  std::shared_ptr<Call> self_;

 protected:
  grpc::ServerContext context_;
  grpc::ByteBuffer request_;
};

class UnaryCall : public Call {
 public:
  using Writer = grpc::ServerAsyncResponseWriter<grpc::ByteBuffer>;

  // A generated service's RequestMethod, bound to the service.
  using Requester =
      std::function<void(grpc::ServerContext*, grpc::ByteBuffer*, Writer*, grpc::CompletionQueue*,
                         grpc::ServerCompletionQueue*, void*)>;

 protected:
  UnaryCall(Queue& queue, const Requester& requester) : Call(queue), requester_(requester) {}

  // On any thread.
  void Finish(const absl::StatusOr<absl::Cord>& reply);

  const Requester& requester_;

 private:
  void Request(void* tag) final;

  Writer writer_{&context_};
};

}  // namespace opmux::rpc

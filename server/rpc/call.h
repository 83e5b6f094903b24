// Calls on a completion queue. One thread serves each queue, so a call's events never overlap. A
// call keeps itself alive until gRPC has returned every tag that it was given.
#pragma once

#include <grpcpp/completion_queue.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/rpc/inflow.h"
#include "server/rpc/traffic.h"

namespace opmux::rpc {

struct Queue {
  Queue(std::unique_ptr<grpc::ServerCompletionQueue> own_events, const TrafficTable& table,
        Crowding& crowding)
      : events(std::move(own_events)), traffic(table), inflow(crowding) {}

  const std::unique_ptr<grpc::ServerCompletionQueue> events;
  const TrafficTable& traffic;
  std::atomic<int> calls = 0;   // Call objects that exist, with a client or waiting for one.
  std::atomic<int> unsent = 0;  // Calls that owe a reply, and have not sent their last byte.

  // For the queue's thread only.
  Inflow inflow;
  bool polling = false;       // The engine wants to know whether more calls are ready.
  uint32_t lone_batches = 0;  // How many batches in a row arrived while no other call was open.
};

using Wire = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

// Asks gRPC for the next call of one method.
using Requester =
    std::function<void(grpc::ServerContext*, Wire*, grpc::ServerCompletionQueue*, void* tag)>;

grpc::Status ToGrpc(const absl::Status& status);

class Call : private Inflow::Reader {
 public:
  // What the queue's thread does with each tag.
  static void Deliver(void* tag, bool ok);

  // Has `call` wait for a client.
  static void Offer(std::shared_ptr<Call> call);

  virtual ~Call() = default;

 protected:
  // The requester outlives it.
  Call(Queue& queue, const Requester& requester)
      : queue_(queue), requester_(requester), counted_(&queue.calls) {
    ++queue.calls;
  }

  // A client has called. Offers a successor, and leads to exactly one Finish.
  virtual void OnStart() = 0;

  // Not called after OnRefused. Without a request, the client has sent its last or has gone.
  virtual void OnRead(std::optional<absl::Cord> request) = 0;

  // The inflow has given up the request that was being read. It leads to Finish.
  virtual void OnRefused(const absl::Status& why) { Finish(why); }

  virtual void OnWritten(bool /*ok*/) {}
  virtual void OnCancelled() {}

  // These are for the queue's thread. A read may end after the call has finished.
  void Read(Inflow::Size size);
  void OweReply();  // From now on a drain waits for the call to finish.

  // These are for any thread.
  void Write(const absl::Cord& reply);
  void Finish(const absl::Status& status);
  void Finish(const absl::Cord& last_reply, const absl::Status& status);
  void FinishUnary(const absl::StatusOr<absl::Cord>& reply) {
    reply.ok() ? Finish(*reply, absl::OkStatus()) : Finish(reply.status());
  }

  const std::shared_ptr<Call>& self() const { return self_; }

  Queue& queue_;
  const Requester& requester_;

 private:
  enum class Kind : uint8_t { kStarted, kRead, kWritten, kFinished, kDone };
  struct Tag {
    Call* call;
    Kind kind;
  };
  struct Uncount {
    void operator()(std::atomic<int>* count) const { --*count; }
  };

  Inflow::Heard Listen() final;
  const void* connection() const final { return traffic_.get(); }
  void Refuse(const absl::Status& why) final;
  void EndRead(bool ok);
  void LeaveTraffic();

  // Before the context, so that the count falls only when that is gone.
  std::unique_ptr<std::atomic<int>, Uncount> counted_;
  Tag started_ = {this, Kind::kStarted};
  Tag read_ = {this, Kind::kRead};
  Tag written_ = {this, Kind::kWritten};
  Tag finished_ = {this, Kind::kFinished};
  Tag done_ = {this, Kind::kDone};
  int last_events_ = 2;  // kFinished, kDone and any kRead, which come in any order.
  bool owes_reply_ = false;
  bool refused_ = false;
  bool was_read_ = false;
  Inflow::Size size_ = Inflow::Size::kSmall;
  std::optional<Inflow::Handle> watched_;
  std::shared_ptr<Traffic> traffic_;  // Null if its connection's bytes are not counted.
  int64_t seen_bytes_ = 0;            // These two are the traffic's, as of the last Listen.
  int64_t seen_upsets_ = 0;
  std::shared_ptr<Call> self_;

 protected:
  grpc::ServerContext context_;

 private:
  Wire wire_{&context_};
  grpc::ByteBuffer request_;
};

// For a unary call whose read gave no request.
absl::Status NoRequest();

}  // namespace opmux::rpc

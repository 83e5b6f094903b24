// The engine's job for a request that carries a batch, whichever method brought it.
#pragma once

#include "kernels/core/status.h"
#include "server/rpc/call.h"
#include "server/rpc/daemon.h"
#include "server/rpc/wire_scan.h"
#include "server/rpc/wire_split.h"

namespace opmux::rpc {

// A job that arrives as bytes and is answered with bytes.
class WireJob : public Job {
 protected:
  WireJob(const Daemon& daemon, metrics::Method method) : daemon_(daemon), method_(method) {}

  // Takes the request, and submits the job, which `self` keeps alive.
  void Start(std::shared_ptr<Job> self, std::shared_ptr<metrics::Client> caller,
             grpc::ByteBuffer& request, const grpc::ServerContext& context, Queue& queue);

  // Checks and parses a message, which then lives as long as the batch's text.
  template <class Message>
  static absl::StatusOr<const Message*> ParseInto(Batch& batch, grpc::ByteBuffer bytes, Hold hold) {
    OPMUX_ASSIGN_OR_RETURN(const int64_t parsed_bytes, Scan(bytes, *Message::descriptor()));
    OPMUX_RETURN_IF_ERROR(hold(parsed_bytes));
    auto arena = std::make_shared<google::protobuf::Arena>();
    auto* message = google::protobuf::Arena::CreateMessage<Message>(arena.get());
    batch.text = std::move(arena);
    OPMUX_RETURN_IF_ERROR(Parse(bytes, *message));
    return message;
  }

  // Once for each job, when it is answered.
  void Count(const absl::Status& status, const absl::StatusOr<Outcome>& outcome) const;

  metrics::Method method() const { return method_; }

  const Daemon& daemon_;
  grpc::ByteBuffer bytes_;

 private:
  int64_t wire_bytes() const final { return wire_bytes_; }

  const metrics::Method method_;
  Time arrival_;
  int64_t wire_bytes_ = 0;
};

class BatchJob : public WireJob {
 protected:
  BatchJob(const Daemon& daemon, Envelope envelope);

  // An ExecuteBatchResponse, or an ExecuteStreamResponse that holds one.
  absl::StatusOr<grpc::ByteBuffer> Serialize(const absl::StatusOr<Outcome>& outcome) const;

  // The request, or what is left of it without its payload.
  grpc::ByteBuffer Message() const { return skeleton_ ? skeleton_->Message() : bytes_; }

 private:
  int GlanceAtPriority() const final { return PriorityOf(Message(), envelope_); }
  absl::StatusOr<absl::string_view> Split(Payload& payload, BufferPool& pool) final;
  absl::Status Decode(const Payload& payload, const Regions& regions, Batch& batch,
                      Hold hold) final;
  absl::StatusOr<double> ReplyBytes(const Batch& batch, const Plan& plan) const final;
  absl::Status CheckFits(double reply_bytes) const;

  const Envelope envelope_;
  std::shared_ptr<const Skeleton> skeleton_;
};

}  // namespace opmux::rpc

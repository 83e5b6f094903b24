// The Decoder for a request that arrives as a serialised protobuf message.
#pragma once

#include "server/engine/request.h"
#include "server/wire/split.h"

namespace opmux::wire {

class MessageDecoder final : public Decoder {
 public:
  MessageDecoder(absl::Cord bytes, Envelope envelope)
      : bytes_(std::move(bytes)), size_(std::ssize(bytes_)), envelope_(envelope) {}

  int64_t size() const override { return size_; }
  RequestFlags Peek() const override;
  absl::StatusOr<Request> Decode(Context& context) override;

 private:
  absl::StatusOr<Request> DecodeBatch(Context& context);
  absl::StatusOr<std::shared_ptr<const Batch>> ParseBatch(BatchRequest& request, Context& context);

  absl::Cord bytes_;  // Dropped as soon as its contents have been copied.
  const int64_t size_;
  const Envelope envelope_;
  std::optional<Skeleton> skeleton_;
};

}  // namespace opmux::wire

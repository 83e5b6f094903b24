#include "server/wire/message_decoder.h"

#include "server/wire/decode.h"
#include "server/wire/peek.h"
#include "server/wire/scan.h"

namespace opmux::wire {
namespace {

// The pointer owns the arena that the message is on.
template <class Message>
absl::StatusOr<std::shared_ptr<const Message>> ChargeAndParse(const absl::Cord& bytes,
                                                              Decoder::Context& context) {
  OPMUX_ASSIGN_OR_RETURN(const int64_t parsed_bytes, Scan(bytes, *Message::descriptor()));
  OPMUX_RETURN_IF_ERROR(context.Charge(parsed_bytes));
  auto arena = std::make_shared<google::protobuf::Arena>();
  auto* message = google::protobuf::Arena::CreateMessage<Message>(arena.get());
  OPMUX_RETURN_IF_ERROR(Parse(bytes, *message));
  return std::shared_ptr<const Message>(std::move(arena), message);
}

bool HasSharedConstant(const v1::OpDefinition& definition) {
  return std::ranges::any_of(definition.constants(), &v1::Tensor::has_shared);
}

}  // namespace

RequestFlags MessageDecoder::Peek() const {
  return wire::Peek(skeleton_ ? skeleton_->Message() : bytes_, envelope_);
}

absl::StatusOr<Request> MessageDecoder::Decode(Context& context) {
  Request request;
  if (envelope_ == Envelope::kPrepared) {
    OPMUX_ASSIGN_OR_RETURN(const auto message,
                           ChargeAndParse<v1::ExecutePreparedRequest>(bytes_, context));
    request = wire::Decode(message);
  } else if (envelope_ == Envelope::kRegister) {
    OPMUX_ASSIGN_OR_RETURN(const auto message,
                           ChargeAndParse<v1::RegisterOpRequest>(bytes_, context));
    OPMUX_ASSIGN_OR_RETURN(Definition definition,
                           wire::Decode(message->definition(), context.regions()));
    request = RegisterRequest{std::move(definition), message};
  } else if (envelope_ == Envelope::kLoad) {
    OPMUX_ASSIGN_OR_RETURN(const auto message,
                           ChargeAndParse<v1::LoadModelRequest>(bytes_, context));
    OPMUX_ASSIGN_OR_RETURN(request, wire::Decode(message, context.regions()));
  } else {
    return DecodeBatch(context);
  }
  bytes_.Clear();
  context.Refund(size_);
  return request;
}

absl::StatusOr<Request> MessageDecoder::DecodeBatch(Context& context) {
  constexpr int64_t kBytesPerPlace = 256;
  constexpr size_t kLongestWorthHashing = 16 << 20;

  BatchRequest request;
  Payload& payload = request.payload;
  // The copies take the place of the message, but for a moment there are both.
  const int64_t copied = size_ > kSmallBytes ? size_ : 0;
  if (copied > 0) OPMUX_RETURN_IF_ERROR(context.Charge(copied + copied / 8));
  OPMUX_ASSIGN_OR_RETURN(skeleton_, Split(bytes_, envelope_, context.pool(), payload));
  bytes_.Clear();
  if (copied > 0) context.Refund(copied);
  if (const int64_t places = std::ssize(payload.inputs) + std::ssize(payload.outputs); places > 8) {
    OPMUX_RETURN_IF_ERROR(context.Charge(places * kBytesPerPlace));
  }

  request.reusable = context.regions().Attach(payload);  // A span's fault ends up in the batch.
  const bool keyed = request.reusable && skeleton_->key.size() <= kLongestWorthHashing;
  if (keyed) request.batch = context.Recall(skeleton_->key);
  if (request.batch == nullptr) {
    OPMUX_ASSIGN_OR_RETURN(request.batch, ParseBatch(request, context));
  }
  if (keyed && request.reusable) request.key = std::move(skeleton_->key);
  request.handle = std::move(skeleton_->handle);
  skeleton_.reset();
  return request;
}

absl::StatusOr<std::shared_ptr<const Batch>> MessageDecoder::ParseBatch(BatchRequest& request,
                                                                        Context& context) {
  auto batch = std::make_shared<Batch>();
  const v1::ExecuteBatchRequest* message = nullptr;
  if (envelope_ == Envelope::kBatch) {
    OPMUX_ASSIGN_OR_RETURN(const auto parsed,
                           ChargeAndParse<v1::ExecuteBatchRequest>(skeleton_->Message(), context));
    message = parsed.get();
    batch->text = parsed;
  } else {
    OPMUX_ASSIGN_OR_RETURN(const auto parsed,
                           ChargeAndParse<v1::ExecuteStreamRequest>(skeleton_->Message(), context));
    message = &parsed->batch();
    batch->text = parsed;
    batch->release.assign(parsed->release().begin(), parsed->release().end());
    batch->resume = parsed->resume();
  }
  OPMUX_RETURN_IF_ERROR(wire::Decode(*message, request.payload, context.regions(), *batch));
  request.reusable &= std::ranges::none_of(message->definitions(), HasSharedConstant);
  return batch;
}

}  // namespace opmux::wire

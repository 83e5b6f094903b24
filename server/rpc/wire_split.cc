#include "server/rpc/wire_split.h"

#include "kernels/core/status.h"
#include "opmux/v1/opmux.pb.h"
#include "server/rpc/wire_cursor.h"
#include "server/rpc/wire_scan.h"

namespace opmux::rpc {
namespace {

using Field = WireCursor::Field;
using Request = v1::ExecuteBatchRequest;
using StreamRequest = v1::ExecuteStreamRequest;
using enum WireCursor::Type;

class Splitter {
 public:
  Splitter(const grpc::ByteBuffer& request, BufferPool& pool, Payload& payload, std::string& rest)
      : cursor_(request, &rest), pool_(pool), payload_(payload) {}

  bool Run(Envelope envelope) {
    const auto in_stream = [this](const Field& field) {
      return !field.Is(StreamRequest::kBatchFieldNumber, kDelimited) || Batch(field);
    };
    const bool ok = envelope == Envelope::kBatch ? Batch(cursor_.whole())
                                                 : cursor_.ForEach(cursor_.whole(), in_stream);
    cursor_.Flush();
    return ok;
  }

 private:
  // Places are slow to move, and a request has either few or very many.
  static void MakeRoom(auto& places) {
    if (places.size() == places.capacity())
      places.reserve(std::min(8 * places.size(), kMaxBatchEntries));
  }

  bool Batch(const Field& batch) {
    return cursor_.ForEach(batch, [this](const Field& field) {
      if (field.Is(Request::kInputsFieldNumber, kDelimited)) return Input(field);
      return !field.Is(Request::kOutputsFieldNumber, kDelimited) || Output(field);
    });
  }

  bool Input(const Field& tensor) {
    if (payload_.inputs.size() == kMaxBatchEntries) return false;
    MakeRoom(payload_.inputs);
    Payload::Place& place = payload_.inputs.emplace_back();
    return cursor_.ForEach(tensor, [&](const Field& field) {
      if (field.Is(v1::Tensor::kSharedFieldNumber, kDelimited)) return Span(field, place);
      if (!field.Is(v1::Tensor::kDataFieldNumber, kDelimited)) return true;
      place.data_size = field.value;
      place.data = field.value == 0 ? nullptr : pool_.Allocate(static_cast<int64_t>(field.value));
      if (field.value > 0 && place.data == nullptr) throw std::bad_alloc();
      return cursor_.Omit([&] { return cursor_.Read(place.data.get(), field.value); });
    });
  }

  bool Output(const Field& output) {
    if (outputs_++ == kMaxBatchEntries) return false;
    return cursor_.ForEach(output, [&](const Field& field) {
      if (field.Is(v1::Output::kKeepFieldNumber, kVarint) && payload_.outputs.size() == outputs_) {
        payload_.outputs.back() = {};  // Of a oneof, the last counts.
      }
      if (!field.Is(v1::Output::kSharedFieldNumber, kDelimited)) return true;
      MakeRoom(payload_.outputs);
      payload_.outputs.resize(outputs_);
      return Span(field, payload_.outputs.back());
    });
  }

  bool Span(const Field& span, Payload::Place& place) {
    place.shared = true;
    return cursor_.Omit([&] {
      return cursor_.ForEach(span, [&](const Field& field) {
        if (field.Is(v1::SharedSpan::kRegionFieldNumber, kFixed64))
          return cursor_.Fixed64(place.region);
        const bool offset = field.Is(v1::SharedSpan::kOffsetFieldNumber, kVarint);
        (offset ? place.offset : place.size) = field.value;
        return offset || field.Is(v1::SharedSpan::kSizeFieldNumber, kVarint);
      });
    });
  }

  WireCursor cursor_;
  BufferPool& pool_;
  Payload& payload_;
  size_t outputs_ = 0;
};

void AppendSizes(absl::Span<const Payload::Place> places, std::string& signature) {
  const size_t start = signature.size();
  signature.resize(start + 16 * places.size());
  for (char* next = signature.data() + start; const Payload::Place& place : places) {
    const std::array words = {place.size, place.data_size << 3 | place.offset % 8};
    next = static_cast<char*>(mempcpy(next, words.data(), sizeof words));
  }
}

}  // namespace

grpc::ByteBuffer Skeleton::Message() const {
  const grpc::Slice slice(signature.data(), message_size, grpc::Slice::STATIC_SLICE);
  return {&slice, 1};
}

absl::StatusOr<Skeleton> Split(grpc::ByteBuffer& request, Envelope envelope, BufferPool& pool,
                               Payload& payload) {
  Skeleton skeleton;
  skeleton.signature.reserve(256);
  if (!Splitter(request, pool, payload, skeleton.signature).Run(envelope)) {
    // The scan can say what is wrong, unless it is spread over several `batch` fields.
    const auto* type =
        envelope == Envelope::kBatch ? Request::descriptor() : StreamRequest::descriptor();
    OPMUX_RETURN_IF_ERROR(Scan(request, *type).status());
    return Invalid("the request is malformed, or has more than ", kMaxBatchEntries, " entries");
  }
  skeleton.message_size = skeleton.signature.size();
  AppendSizes(payload.inputs, skeleton.signature);
  AppendSizes(payload.outputs, skeleton.signature);
  const uint64_t ending = skeleton.message_size << 1 | static_cast<uint64_t>(envelope);
  skeleton.signature.append(reinterpret_cast<const char*>(&ending), sizeof ending);
  return skeleton;
}

int PriorityOf(const grpc::ByteBuffer& request, Envelope envelope) {
  int priority = 0;
  WireCursor cursor(request, nullptr);
  size_t fields_left = 8 * kMaxBatchEntries;
  const auto in_batch = [&](const Field& field) {
    if (field.Is(Request::kPriorityFieldNumber, kVarint)) priority = static_cast<int>(field.value);
    return --fields_left > 0;
  };
  const bool whole = cursor.ForEach(cursor.whole(), [&](const Field& field) {
    if (envelope == Envelope::kBatch) return in_batch(field);
    return --fields_left > 0 && (!field.Is(StreamRequest::kBatchFieldNumber, kDelimited) ||
                                 cursor.ForEach(field, in_batch));
  });
  return whole ? priority : 0;
}

Glance Glance::At(const grpc::ByteBuffer& stream_request) {
  Glance glance;
  WireCursor cursor(stream_request, nullptr);
  size_t fields_left = 8 * kMaxBatchEntries;
  const auto in_output = [&](const Field& field) {
    glance.mutates |= field.Is(v1::Output::kSharedFieldNumber, kDelimited) ||
                      (field.Is(v1::Output::kKeepFieldNumber, kVarint) && field.value != 0);
    return --fields_left > 0;
  };
  const auto in_batch = [&](const Field& field) {
    return --fields_left > 0 && (!field.Is(Request::kOutputsFieldNumber, kDelimited) ||
                                 cursor.ForEach(field, in_output));
  };
  const bool whole = cursor.ForEach(cursor.whole(), [&](const Field& field) {
    if (field.Is(StreamRequest::kResumeFieldNumber, kVarint)) glance.resumes = field.value != 0;
    glance.mutates |= field.Is(StreamRequest::kReleaseFieldNumber, kDelimited);
    return --fields_left > 0 && (!field.Is(StreamRequest::kBatchFieldNumber, kDelimited) ||
                                 cursor.ForEach(field, in_batch));
  });
  glance.mutates |= !whole;
  return glance;
}

}  // namespace opmux::rpc

#include "server/wire/split.h"

#include "kernels/core/status.h"
#include "opmux/v1/opmux.pb.h"
#include "server/graph/limits.h"
#include "server/wire/cursor.h"
#include "server/wire/scan.h"

namespace opmux::wire {
namespace {

using Field = Cursor::Field;
using BatchMessage = v1::ExecuteBatchRequest;
using StreamMessage = v1::ExecuteStreamRequest;
using enum Cursor::Type;

class Splitter {
 public:
  Splitter(const absl::Cord& request, BufferPool& pool, Payload& payload, Skeleton& skeleton)
      : cursor_(request, &skeleton.key), pool_(pool), payload_(payload), handle_(skeleton.handle) {}

  bool Run(Envelope envelope) {
    const auto in_stream = [this](const Field& field) {
      return !field.Is(StreamMessage::kBatchFieldNumber, kDelimited) || Batch(field);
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
      if (field.Is(BatchMessage::kInputsFieldNumber, kDelimited)) return Input(field);
      if (field.Is(BatchMessage::kPrepareFieldNumber, kDelimited)) return Handle(field);
      return !field.Is(BatchMessage::kOutputsFieldNumber, kDelimited) || Output(field);
    });
  }

  bool Handle(const Field& field) {
    handle_.resize(field.value);
    return cursor_.Omit(
        [&] { return cursor_.Read(reinterpret_cast<std::byte*>(handle_.data()), field.value); });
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

  Cursor cursor_;
  BufferPool& pool_;
  Payload& payload_;
  std::string& handle_;
  size_t outputs_ = 0;
};

void AppendSizes(absl::Span<const Payload::Place> places, std::string& key) {
  const size_t start = key.size();
  key.resize(start + 16 * places.size());
  for (char* next = key.data() + start; const Payload::Place& place : places) {
    const std::array words = {place.size, place.data_size << 3 | place.offset % 8};
    next = static_cast<char*>(mempcpy(next, words.data(), sizeof words));
  }
}

}  // namespace

absl::Cord Skeleton::Message() const {
  return absl::MakeCordFromExternal({key.data(), message_size}, [] {});
}

absl::StatusOr<Skeleton> Split(const absl::Cord& request, Envelope envelope, BufferPool& pool,
                               Payload& payload) {
  Skeleton skeleton;
  skeleton.key.reserve(256);
  if (!Splitter(request, pool, payload, skeleton).Run(envelope)) {
    // The scan can say what is wrong, unless it is spread over several `batch` fields.
    const auto* type =
        envelope == Envelope::kBatch ? BatchMessage::descriptor() : StreamMessage::descriptor();
    OPMUX_RETURN_IF_ERROR(Scan(request, *type).status());
    return Invalid("the request is malformed, or has more than ", kMaxBatchEntries, " entries");
  }
  skeleton.message_size = skeleton.key.size();
  AppendSizes(payload.inputs, skeleton.key);
  AppendSizes(payload.outputs, skeleton.key);
  const uint64_t ending = skeleton.message_size << 1 | static_cast<uint64_t>(envelope);
  skeleton.key.append(reinterpret_cast<const char*>(&ending), sizeof ending);
  return skeleton;
}

}  // namespace opmux::wire

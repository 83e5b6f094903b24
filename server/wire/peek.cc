#include "server/wire/peek.h"

#include "opmux/v1/opmux.pb.h"
#include "server/wire/cursor.h"

namespace opmux::wire {

RequestFlags Peek(const absl::Cord& request, Envelope envelope) {
  using BatchMessage = v1::ExecuteBatchRequest;
  using StreamMessage = v1::ExecuteStreamRequest;
  using enum Cursor::Type;
  static_assert(int{BatchMessage::kPriorityFieldNumber} ==
                int{v1::ExecutePreparedRequest::kPriorityFieldNumber});

  RequestFlags flags;
  if (envelope == Envelope::kRegister || envelope == Envelope::kLoad) return flags;
  Cursor cursor(request, nullptr);
  size_t fields_left = 8 * kMaxBatchEntries;
  const auto in_output = [&](const Cursor::Field& field) {
    flags.mutates |= field.Is(v1::Output::kSharedFieldNumber, kDelimited) ||
                     (field.Is(v1::Output::kKeepFieldNumber, kVarint) && field.value != 0);
    return --fields_left > 0;
  };
  const auto in_batch = [&](const Cursor::Field& field) {
    if (field.Is(BatchMessage::kPriorityFieldNumber, kVarint)) {
      flags.priority = static_cast<int>(field.value);
    }
    const bool output =
        envelope == Envelope::kStream && field.Is(BatchMessage::kOutputsFieldNumber, kDelimited);
    return --fields_left > 0 && (!output || cursor.ForEach(field, in_output));
  };
  const auto in_stream = [&](const Cursor::Field& field) {
    if (field.Is(StreamMessage::kResumeFieldNumber, kVarint)) flags.resumes = field.value != 0;
    flags.mutates |= field.Is(StreamMessage::kReleaseFieldNumber, kDelimited);
    const bool batch = field.Is(StreamMessage::kBatchFieldNumber, kDelimited);
    return --fields_left > 0 && (!batch || cursor.ForEach(field, in_batch));
  };
  const bool well_formed = envelope == Envelope::kStream ? cursor.ForEach(cursor.whole(), in_stream)
                                                         : cursor.ForEach(cursor.whole(), in_batch);
  return well_formed ? flags : RequestFlags{.resumes = flags.resumes, .mutates = true};
}

}  // namespace opmux::wire

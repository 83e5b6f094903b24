#include "server/wire/scan.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <array>
#include <deque>

#include "kernels/core/status.h"
#include "server/graph/limits.h"
#include "server/wire/cursor.h"

namespace opmux::wire {
namespace {

using MessageType = google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using enum Cursor::Type;

Cursor::Type WireTypeOf(const FieldDescriptor& field) {
  switch (field.type()) {
    case FieldDescriptor::TYPE_MESSAGE:
    case FieldDescriptor::TYPE_STRING:
    case FieldDescriptor::TYPE_BYTES:
      return kDelimited;
    case FieldDescriptor::TYPE_DOUBLE:
    case FieldDescriptor::TYPE_FIXED64:
      return kFixed64;
    case FieldDescriptor::TYPE_FLOAT:
      return kFixed32;
    default:
      return kVarint;
  }
}

absl::Status Malformed(const MessageType& type) {
  return Invalid("the request holds a malformed ", type.full_name(),
                 ": it is cut short, or has a wrong field type or text that is not UTF-8");
}

class Scanner {
 public:
  explicit Scanner(const absl::Cord& bytes) : cursor_(bytes, nullptr) {}

  absl::StatusOr<int64_t> Run(const MessageType& type) {
    OPMUX_RETURN_IF_ERROR(Message(type, cursor_.whole(), 0));
    return cost_;
  }

 private:
  // A parsed number takes 8 bytes in a list that grows by doubling, and 8 more in its tensor.
  static constexpr int64_t kNumberCost = 40;
  static constexpr int64_t kStringCost = 96;
  static constexpr int64_t kMessageCost = 1024;

  using Counts = std::array<uint32_t, 16>;

  absl::Status Message(const MessageType& type, const Cursor::Field& message, int depth) {
    constexpr int kDeepest = 32;
    if (depth > kDeepest) return Invalid("the request nests more than ", kDeepest, " messages");
    Counts counts = {};
    absl::Status status;
    const auto check = [&](const Cursor::Field& wire) {
      return (status = Check(type, wire, depth, counts)).ok();
    };
    if (!cursor_.ForEach(message, check)) status.Update(Malformed(type));
    return status;
  }

  absl::Status Check(const MessageType& type, const Cursor::Field& wire, int depth,
                     Counts& counts) {
    const uint64_t number = wire.tag >> 3;
    if (number == 0 || number > FieldDescriptor::kMaxNumber) return Malformed(type);
    const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(number));
    if (field == nullptr) {
      return absl::UnimplementedError(absl::StrCat("this daemon does not know field ", number,
                                                   " of ", type.full_name(), "; upgrade it"));
    }
    const Cursor::Type expected = WireTypeOf(*field);
    const bool delimited = wire.Is(number, kDelimited);
    const bool packed = delimited && field->is_packable();
    if (!wire.Is(number, expected) && !packed) return Malformed(type);
    if (delimited && ++counts.at(field->index()) > kMaxBatchEntries) {
      return Invalid(field->full_name(), " has more than ", kMaxBatchEntries,
                     " entries; split the batch");
    }
    if (field->message_type() != nullptr) {
      cost_ += kMessageCost;
      return Message(*field->message_type(), wire, depth + 1);
    }
    const auto length = static_cast<int64_t>(wire.value);
    if (packed) {
      cost_ += kNumberCost * length / (expected == kVarint ? 1 : 8);
    } else {
      cost_ += delimited ? kStringCost + length : kNumberCost;
    }
    return absl::OkStatus();
  }

  Cursor cursor_;
  int64_t cost_ = 0;
};

}  // namespace

absl::StatusOr<int64_t> Scan(const absl::Cord& bytes, const MessageType& type) {
  return Scanner(bytes).Run(type);
}

absl::Status Parse(const absl::Cord& bytes, google::protobuf::Message& message) {
  namespace io = google::protobuf::io;
  bool parsed = false;
  if (const auto flat = bytes.TryFlat()) {
    parsed = message.ParseFromArray(flat->data(), static_cast<int>(flat->size()));
  } else {
    std::deque<io::ArrayInputStream> chunks;
    std::vector<io::ZeroCopyInputStream*> streams;
    for (const absl::string_view chunk : bytes.Chunks()) {
      streams.push_back(&chunks.emplace_back(chunk.data(), static_cast<int>(chunk.size())));
    }
    io::ConcatenatingInputStream whole(streams.data(), static_cast<int>(streams.size()));
    parsed = message.ParseFromZeroCopyStream(&whole);
  }
  return parsed ? absl::OkStatus() : Malformed(*message.GetDescriptor());
}

absl::Status ParseSmall(const absl::Cord& bytes, google::protobuf::Message& message) {
  if (bytes.size() > kSmallMessageBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "a ", message.GetTypeName(), " may have at most ", FormatBytes(kSmallMessageBytes)));
  }
  OPMUX_RETURN_IF_ERROR(Scan(bytes, *message.GetDescriptor()).status());
  return Parse(bytes, message);
}

}  // namespace opmux::wire

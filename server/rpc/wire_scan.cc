#include "server/rpc/wire_scan.h"

#include <google/protobuf/descriptor.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <array>

#include "kernels/core/status.h"
#include "server/engine/batch.h"
#include "server/rpc/wire_cursor.h"

namespace opmux::rpc {
namespace {

using MessageType = google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using enum WireCursor::Type;

WireCursor::Type WireTypeOf(const FieldDescriptor& field) {
  switch (field.type()) {
    case FieldDescriptor::TYPE_MESSAGE:
    case FieldDescriptor::TYPE_STRING:
    case FieldDescriptor::TYPE_BYTES:
      return kDelimited;
    case FieldDescriptor::TYPE_DOUBLE:
    case FieldDescriptor::TYPE_FIXED64:
      return kFixed64;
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
  explicit Scanner(const grpc::ByteBuffer& bytes) : cursor_(bytes, nullptr) {}

  absl::StatusOr<int64_t> Run(const MessageType& type) {
    OPMUX_RETURN_IF_ERROR(Message(type, cursor_.whole(), 0));
    return cost_;
  }

 private:
  // A number takes 8 bytes in a list that grows by doubling, and 8 more in its tensor.
  static constexpr int64_t kNumberCost = 40;
  static constexpr int64_t kStringCost = 96;
  static constexpr int64_t kMessageCost = 1024;

  using Counts = std::array<uint32_t, 16>;

  absl::Status Message(const MessageType& type, const WireCursor::Field& message, int depth) {
    constexpr int kDeepest = 32;
    if (depth > kDeepest) return Invalid("the request nests more than ", kDeepest, " messages");
    Counts counts = {};
    absl::Status status;
    const auto check = [&](const WireCursor::Field& wire) {
      return (status = Check(type, wire, depth, counts)).ok();
    };
    if (!cursor_.ForEach(message, check)) status.Update(Malformed(type));
    return status;
  }

  absl::Status Check(const MessageType& type, const WireCursor::Field& wire, int depth,
                     Counts& counts) {
    const uint64_t number = wire.tag >> 3;
    if (number == 0 || number > FieldDescriptor::kMaxNumber) return Malformed(type);
    const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(number));
    if (field == nullptr) {
      return absl::UnimplementedError(absl::StrCat("this daemon does not know field ", number,
                                                   " of ", type.full_name(), "; upgrade it"));
    }
    const WireCursor::Type expected = WireTypeOf(*field);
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

  WireCursor cursor_;
  int64_t cost_ = 0;
};

}  // namespace

absl::StatusOr<int64_t> Scan(const grpc::ByteBuffer& bytes, const MessageType& type) {
  return Scanner(bytes).Run(type);
}

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  grpc::ProtoBufferReader reader(&bytes);
  return message.ParseFromZeroCopyStream(&reader) ? absl::OkStatus()
                                                  : Malformed(*message.GetDescriptor());
}

}  // namespace opmux::rpc

#include "server/rpc/wire_scan.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <array>

#include "kernels/core/status.h"
#include "server/engine/batch.h"

namespace opmux::rpc {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2 };

WireType WireTypeOf(const FieldDescriptor& field) {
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

absl::Status Malformed(const Descriptor& type) {
  return Invalid("the request holds a malformed ", type.full_name(),
                 ": it is cut short, or has a wrong field type or text that is not UTF-8");
}

class Scanner {
 public:
  explicit Scanner(google::protobuf::io::ZeroCopyInputStream* stream) : in_(stream) {}

  int64_t cost() const { return cost_; }

  absl::Status Message(const Descriptor& type, int length, int depth) {
    constexpr int kDeepest = 32;
    if (depth > kDeepest) return Invalid("the request nests more than ", kDeepest, " messages");
    const auto outer = in_.PushLimit(length);
    std::array<uint32_t, 16> counts = {};
    while (in_.BytesUntilLimit() > 0) {
      const uint32_t tag = in_.ReadTagNoLastTag();
      if (tag >> 3 == 0) return Malformed(type);
      const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
      if (field == nullptr) {
        return absl::UnimplementedError(absl::StrCat("this daemon does not know field ", tag >> 3,
                                                     " of ", type.full_name(), "; upgrade it"));
      }
      if ((tag & 7) == kDelimited && ++counts.at(field->index()) > kMaxBatchEntries) {
        return Invalid(field->full_name(), " has more than ", kMaxBatchEntries,
                       " entries; split the batch");
      }
      OPMUX_RETURN_IF_ERROR(Field(*field, tag & 7, depth));
    }
    in_.PopLimit(outer);
    return absl::OkStatus();
  }

 private:
  // A number takes 8 bytes in a list that grows by doubling, and 8 more in its tensor.
  static constexpr int64_t kNumberCost = 40;
  static constexpr int64_t kStringCost = 96;
  static constexpr int64_t kMessageCost = 1024;

  absl::Status Field(const FieldDescriptor& field, uint32_t wire_type, int depth) {
    const WireType expected = WireTypeOf(field);
    const bool packed = wire_type == kDelimited && field.is_packable();
    const auto check = [&](bool ok) {
      return ok ? absl::OkStatus() : Malformed(*field.containing_type());
    };
    if (wire_type != expected && !packed) return check(false);
    if (wire_type != kDelimited) {
      cost_ += kNumberCost;
      uint64_t value = 0;
      return check(expected == kVarint ? in_.ReadVarint64(&value) : in_.Skip(8));
    }
    int length = 0;
    if (!in_.ReadVarintSizeAsInt(&length) || length > in_.BytesUntilLimit()) return check(false);
    if (field.message_type() != nullptr) {
      cost_ += kMessageCost;
      return Message(*field.message_type(), length, depth + 1);
    }
    cost_ += packed ? kNumberCost * length / (expected == kVarint ? 1 : 8) : kStringCost + length;
    return check(in_.Skip(length));
  }

  google::protobuf::io::CodedInputStream in_;
  int64_t cost_ = 0;
};

}  // namespace

absl::StatusOr<int64_t> Scan(grpc::ByteBuffer& bytes, const Descriptor& type) {
  grpc::ProtoBufferReader reader(&bytes);
  Scanner scanner(&reader);
  OPMUX_RETURN_IF_ERROR(scanner.Message(type, static_cast<int>(bytes.Length()), 0));
  return scanner.cost();
}

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  grpc::ProtoBufferReader reader(&bytes);
  return message.ParseFromZeroCopyStream(&reader) ? absl::OkStatus()
                                                  : Malformed(*message.GetDescriptor());
}

}  // namespace opmux::rpc

#include "server/rpc/wire_split.h"

#include <cstring>
#include <optional>

#include "opmux/v1/opmux.pb.h"

namespace opmux::rpc {
namespace {

// Steps through the fields of one message.
class Fields {
 public:
  explicit Fields(absl::string_view message) : rest_(message) {}

  bool done() const { return rest_.empty(); }

  // The next field's payload if it is length-delimited with that number, and otherwise a view with
  // no data pointer. Nothing if the field is malformed, or of a type that requests seldom have.
  std::optional<absl::string_view> Next(uint64_t number) {
    const std::optional<uint64_t> tag = Varint();
    const std::optional<uint64_t> value = Varint();
    if (!tag || !value) return std::nullopt;
    if ((*tag & 7) == 0) return absl::string_view();
    if ((*tag & 7) != 2 || *value > rest_.size()) return std::nullopt;
    const absl::string_view payload = rest_.substr(0, *value);
    rest_.remove_prefix(*value);
    return *tag >> 3 == number ? payload : absl::string_view();
  }

 private:
  std::optional<uint64_t> Varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    return std::nullopt;
  }

  absl::string_view rest_;
};

}  // namespace

bool Split(const grpc::ByteBuffer& request, std::string& signature, InputData& data) {
  grpc::Slice slice;
  if (!request.TrySingleSlice(&slice).ok() && !request.DumpToSingleSlice(&slice).ok()) return false;
  const absl::string_view bytes(reinterpret_cast<const char*>(slice.begin()), slice.size());
  // A payload is padded by up to 7 bytes, and comes with at least 4 bytes of tags and lengths.
  const auto storage = std::make_shared_for_overwrite<uint64_t[]>(bytes.size() / 4 + 1);
  uint64_t* free = storage.get();
  const char* copied = bytes.begin();
  for (Fields fields(bytes); !fields.done();) {
    const auto input = fields.Next(v1::ExecuteBatchRequest::kInputsFieldNumber);
    if (!input) return false;
    if (input->data() == nullptr) continue;
    Buffer& buffer = data.emplace_back();
    for (Fields parts(*input); !parts.done();) {
      const auto payload = parts.Next(v1::Tensor::kDataFieldNumber);
      if (!payload) return false;
      if (payload->data() == nullptr) continue;
      // An empty one may stand beside floats or ints, and of two the last counts.
      if (payload->empty() || buffer != nullptr) return false;
      signature.append(copied, payload->begin());
      copied = payload->end();
      buffer = {storage,
                static_cast<std::byte*>(std::memcpy(free, payload->data(), payload->size()))};
      free += (payload->size() + 7) / 8;
    }
  }
  signature.append(copied, bytes.end());
  return true;
}

}  // namespace opmux::rpc

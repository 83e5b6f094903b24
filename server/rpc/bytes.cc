#include "server/rpc/bytes.h"

#include <vector>

#include "absl/container/inlined_vector.h"

namespace opmux::rpc {
namespace {

// Copying this much costs less than the allocations that sharing takes. It also covers the slices
// that hold their bytes inside themselves, and so cannot be shared.
constexpr size_t kLongestCopied = 2048;

}  // namespace

absl::Cord TakeBytes(grpc::ByteBuffer& buffer) {
  std::vector<grpc::Slice> slices;
  absl::Cord bytes;
  if (!buffer.Dump(&slices).ok()) return bytes;
  buffer.Clear();
  for (grpc::Slice& slice : slices) {
    const absl::string_view text(reinterpret_cast<const char*>(slice.begin()), slice.size());
    if (text.size() <= kLongestCopied) {
      bytes.Append(text);
    } else {
      bytes.Append(absl::MakeCordFromExternal(text, [kept = std::move(slice)] {}));
    }
  }
  return bytes;
}

grpc::ByteBuffer ToBuffer(const absl::Cord& bytes) {
  absl::InlinedVector<grpc::Slice, 2> slices;
  for (const absl::string_view chunk : bytes.Chunks()) {
    if (chunk.size() <= kLongestCopied) {
      slices.emplace_back(chunk.data(), chunk.size());
    } else {
      slices.emplace_back(
          const_cast<char*>(chunk.data()), chunk.size(),
          [](void* owner) { delete static_cast<absl::Cord*>(owner); }, new absl::Cord(bytes));
    }
  }
  return {slices.data(), slices.size()};
}

}  // namespace opmux::rpc

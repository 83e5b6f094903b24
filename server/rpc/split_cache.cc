#include "server/rpc/split_cache.h"

#include "absl/hash/hash.h"
#include "absl/strings/strip.h"
#include "kernels/core/status.h"

namespace opmux::rpc {
namespace {

constexpr size_t kSmallestCached = 2 << 10;
constexpr size_t kLargestCached = 256 << 10;

absl::string_view TextOf(const grpc::Slice& slice) {
  return {reinterpret_cast<const char*>(slice.begin()), slice.size()};
}

bool Spell(absl::Span<const grpc::Slice> slices, absl::string_view bytes) {
  const auto next = [&](const grpc::Slice& slice) {
    return absl::ConsumePrefix(&bytes, TextOf(slice));
  };
  return std::ranges::all_of(slices, next) && bytes.empty();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Skeleton>> SplitCache::Split(grpc::ByteBuffer& request,
                                                                  Envelope envelope,
                                                                  BufferPool& pool,
                                                                  Payload& payload) {
  const size_t size = request.Length();
  std::vector<grpc::Slice> slices;
  std::shared_ptr<const Entry>* slot = nullptr;
  if (size >= kSmallestCached && size <= kLargestCached && request.Dump(&slices).ok()) {
    // The first bytes name a region, which tells like requests of two clients apart.
    slot = &entries_[absl::HashOf(size, TextOf(slices[0]).substr(0, 64)) % entries_.size()];
    std::unique_lock lock(mutex_);
    const std::shared_ptr<const Entry> known = *slot;
    lock.unlock();
    if (known != nullptr && known->envelope == envelope && Spell(slices, known->bytes)) {
      payload = known->payload;
      return std::shared_ptr<const Skeleton>(known, &known->skeleton);
    }
  }
  OPMUX_ASSIGN_OR_RETURN(Skeleton skeleton, rpc::Split(request, envelope, pool, payload));
  // Each place takes a hundred bytes, and a sound one more than 16 of the request.
  if (slot == nullptr || payload.inputs.size() + payload.outputs.size() > size / 16 ||
      std::ranges::any_of(payload.inputs, [](const auto& place) { return place.data_size > 0; })) {
    return std::make_shared<const Skeleton>(std::move(skeleton));
  }
  const auto made = std::make_shared<Entry>(Entry{"", envelope, std::move(skeleton), payload});
  for (const grpc::Slice& slice : slices) absl::StrAppend(&made->bytes, TextOf(slice));
  const std::lock_guard lock(mutex_);
  *slot = made;
  return std::shared_ptr<const Skeleton>(made, &made->skeleton);
}

}  // namespace opmux::rpc

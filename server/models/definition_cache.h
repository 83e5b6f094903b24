// The composites that came with recent batches, so that clients need not send them again. Only a
// request for the exact version finds one. Bounded, and not thread-safe.
#pragma once

#include "kernels/core/lru_cache.h"
#include "server/models/compose.h"

namespace opmux {

class DefinitionCache {
 public:
  using Removed = std::vector<SharedOp>;

  static constexpr size_t kMaxEntries = 4096;

  explicit DefinitionCache(int64_t max_bytes)
      : max_bytes_(max_bytes), ops_(kMaxEntries, max_bytes) {}

  bool CouldHold(const Definition& definition) const { return BytesOf(definition) <= max_bytes_; }

  // Null if there is none.
  SharedOp Find(absl::string_view name, Version version) {
    const SharedOp* found = ops_.Find(KeyOf(name, version));
    return found == nullptr ? nullptr : *found;
  }

  Removed Add(const Definition& definition, SharedOp op) {
    return ops_.Put(KeyOf(definition.name, definition.version), std::move(op), BytesOf(definition));
  }

  bool Erase(const Definition& definition) {
    return ops_.Erase(KeyOf(definition.name, definition.version)).has_value();
  }

  SharedOp EraseOldest() { return ops_.EraseOldest().value_or(nullptr); }
  Removed Clear() { return ops_.Clear(); }

 private:
  static std::string KeyOf(absl::string_view name, Version version) {
    return absl::StrCat(name, "@", version.ToString());
  }

  const int64_t max_bytes_;
  LruCache<std::string, SharedOp> ops_;
};

}  // namespace opmux

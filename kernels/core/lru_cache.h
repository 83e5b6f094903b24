// A map that is bounded by its number of entries and by their bytes, and drops the least recently
// used entries to stay within both. Not thread-safe.
//
// Every call that removes entries returns their values. A caller that holds a lock can then destroy
// them after releasing it, which matters where a value frees memory or waits for a GPU.
#pragma once

#include <cstdint>
#include <limits>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"

namespace opmux {

template <class Key, class Value>
class LruCache {
 public:
  using Removed = std::vector<Value>;

  explicit LruCache(size_t max_entries, int64_t max_bytes = std::numeric_limits<int64_t>::max())
      : max_entries_(max_entries), max_bytes_(max_bytes) {}
  LruCache(const LruCache&) = delete;
  LruCache& operator=(const LruCache&) = delete;

  bool empty() const { return entries_.empty(); }
  size_t size() const { return entries_.size(); }
  int64_t bytes() const { return bytes_; }

  // For Find, so that a long key can be hashed before a lock is taken.
  template <class K>
  static size_t Hash(const K& key) {
    return typename Entries::hasher()(key);
  }

  // Null if there is no such entry. Otherwise the entry is now the most recently used.
  template <class K>
  Value* Find(const K& key, size_t hash) {
    const auto found = entries_.find(key, hash);
    if (found == entries_.end()) return nullptr;
    order_.splice(order_.begin(), order_, found->second.position);
    return &found->second.value;
  }
  template <class K>
  Value* Find(const K& key) {
    return Find(key, Hash(key));
  }

  // Replaces any entry with that key. A value above the byte limit is returned and not stored.
  Removed Put(Key key, Value value, int64_t bytes = 0) {
    Removed removed;
    if (std::optional<Value> old = Erase(key)) removed.push_back(*std::move(old));
    if (bytes > max_bytes_) {
      removed.push_back(std::move(value));
      return removed;
    }
    while (size() >= max_entries_ || bytes > max_bytes_ - bytes_) removed.push_back(*EraseOldest());
    auto& [stored, entry] = *entries_.emplace(std::move(key), Entry{std::move(value), bytes}).first;
    entry.position = order_.insert(order_.begin(), &stored);
    bytes_ += bytes;
    return removed;
  }

  template <class K>
  std::optional<Value> Erase(const K& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return std::nullopt;
    return Extract(found);
  }

  std::optional<Value> EraseOldest() { return empty() ? std::nullopt : Erase(*order_.back()); }

  template <class Predicate>
  Removed EraseIf(Predicate matches) {
    Removed removed;
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto entry = next++;
      if (matches(entry->second.value)) removed.push_back(Extract(entry));
    }
    return removed;
  }

  Removed Clear() {
    return EraseIf([](const Value&) { return true; });
  }

 private:
  using Order = std::list<const Key*>;
  struct Entry {
    Value value;
    int64_t bytes;
    typename Order::iterator position;
  };
  using Entries = absl::node_hash_map<Key, Entry>;

  Value Extract(typename Entries::iterator entry) {
    Value value = std::move(entry->second.value);
    bytes_ -= entry->second.bytes;
    order_.erase(entry->second.position);
    entries_.erase(entry);
    return value;
  }

  const size_t max_entries_;
  const int64_t max_bytes_;
  Entries entries_;
  Order order_;  // The keys of `entries_`, the most recently used first.
  int64_t bytes_ = 0;
};

}  // namespace opmux

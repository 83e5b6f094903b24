// Steps through the fields of a serialised message that lies in several chunks. It can keep a copy
// of what it passes, from which the contents of chosen fields are left out.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "absl/strings/cord.h"

namespace opmux::wire {

class Cursor {
 public:
  enum Type : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

  struct Field {
    bool Is(uint64_t wanted, Type its_type) const { return tag == (wanted << 3 | its_type); }

    uint64_t tag = 0;
    uint64_t value = 0;  // A varint, or the size of the contents that follow.
    size_t end = 0;

    // Where the copy has its length, and how much had been left out by then.
    size_t length_at = 0;
    size_t length_bytes = 0;
    size_t omitted = 0;
  };

  // The message outlives the cursor. `copy` may be null.
  Cursor(const absl::Cord& message, std::string* copy)
      : chunk_(message.chunk_begin()), whole_{.end = message.size()}, copy_(copy) {}

  // The message, as if it were a field.
  const Field& whole() const { return whole_; }

  // Calls visit(field) on each field of `parent`, and passes the contents that it leaves unread.
  // False if the bytes are malformed, or `visit` gives false.
  template <class Visit>
  [[gnu::always_inline]] bool ForEach(const Field& parent, Visit visit) {
    while (position() < parent.end) {
      Field field;
      if (!Next(parent.end, field) || !visit(field) || !SkipTo(field.end)) return false;
      if (omitted_ > field.omitted) Shorten(field);
    }
    return true;
  }

  // Leaves what `read` reads out of the copy.
  template <class Action>
  bool Omit(Action read) {
    Flush();
    std::string* copy = std::exchange(copy_, nullptr);
    const size_t start = position();
    const bool ok = read();
    omitted_ += position() - start;
    copy_ = copy;
    copied_ = next_;
    return ok;
  }

  // Copies the next bytes, or skips them if `to` is null.
  bool Read(std::byte* to, size_t bytes) {
    while (bytes > 0) {
      if (next_ == end_ && !NextChunk()) return false;
      const size_t count = std::min<size_t>(bytes, end_ - next_);
      if (to != nullptr) to = static_cast<std::byte*>(mempcpy(to, next_, count));
      next_ += count;
      bytes -= count;
    }
    return true;
  }

  bool Fixed64(uint64_t& value) {
    if (end_ - next_ < 8) return Read(reinterpret_cast<std::byte*>(&value), 8);
    std::memcpy(&value, std::exchange(next_, next_ + 8), 8);
    return true;
  }

  // Brings the copy up to date.
  void Flush() {
    if (copy_ != nullptr) copy_->append(reinterpret_cast<const char*>(copied_), next_ - copied_);
    copied_ = next_;
  }

 private:
  size_t position() const { return end_position_ - (end_ - next_); }

  [[gnu::always_inline]] bool SkipTo(size_t target) {
    if (target > end_position_) return Read(nullptr, target - position());
    next_ = end_ - (end_position_ - target);
    return true;
  }

  bool NextChunk() {
    Flush();
    if (end_position_ == whole_.end) return false;
    copied_ = next_ = reinterpret_cast<const uint8_t*>(chunk_->data());
    end_ = next_ + chunk_->size();
    end_position_ += chunk_->size();
    ++chunk_;
    return true;
  }

  [[gnu::always_inline]] bool Varint(uint64_t& value) {
    if (next_ == end_ || *next_ >= 0x80) return LongVarint(value);
    value = *next_++;
    return true;
  }

  bool LongVarint(uint64_t& value) {
    value = 0;
    for (int shift = 0; shift < 64 && (next_ != end_ || NextChunk()); shift += 7) {
      const uint8_t byte = *next_++;
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return true;
    }
    return false;
  }

  [[gnu::always_inline]] bool Next(size_t end, Field& field) {
    if (!Varint(field.tag)) return false;
    const size_t start = position();
    const uint64_t type = field.tag & 7;
    if (type == kFixed64 || type == kFixed32) {
      field.value = type == kFixed64 ? 8 : 4;
    } else if ((type != kVarint && type != kDelimited) || !Varint(field.value)) {
      return false;
    }
    const uint64_t contents = type == kVarint ? 0 : field.value;
    field.end = position() + contents;
    field.length_at = start - omitted_;
    field.length_bytes = position() - start;
    field.omitted = omitted_;
    return position() <= end && contents <= end - position();
  }

  // Writes the shorter length into the copy, padded to as many bytes as the old one took.
  void Shorten(const Field& field) {
    uint64_t length = field.value - (omitted_ - field.omitted);
    for (size_t i = 0; i < field.length_bytes; ++i, length >>= 7) {
      const bool more = i + 1 < field.length_bytes;
      (*copy_)[field.length_at + i] = static_cast<char>((length & 0x7F) | (more ? 0x80 : 0));
    }
  }

  absl::Cord::ChunkIterator chunk_;  // The next to read.
  Field whole_;
  const uint8_t* next_ = nullptr;
  const uint8_t* end_ = nullptr;
  size_t end_position_ = 0;
  std::string* copy_;
  const uint8_t* copied_ = nullptr;
  size_t omitted_ = 0;
};

}  // namespace opmux::wire

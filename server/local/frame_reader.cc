#include "server/local/frame_reader.h"

#include <sys/socket.h>

#include <cstring>

namespace opmux::local {

void FrameReader::Read(int socket, absl::Span<char> scratch) {
  if (large_) {
    scratch = {large_->bytes.get() + large_->received, large_->header.size - large_->received};
  }
  const ssize_t count = recv(socket, scratch.data(), scratch.size(), MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count <= 0) {
    state_ = State::kEnded;
    large_.reset();
    return;
  }
  if (!large_) return Consume({scratch.data(), static_cast<size_t>(count)});
  last_read_ = Clock::now();
  large_->received += count;
  if (large_->received < large_->header.size) return;
  LargeBody whole = *std::exchange(large_, std::nullopt);
  const absl::string_view body(whole.bytes.get(), whole.received);
  handler_.Take(whole.header, absl::MakeCordFromExternal(body, [kept = std::move(whole.bytes)] {}),
                /*more=*/false);
}

void FrameReader::Consume(absl::string_view fresh) {
  absl::string_view bytes = pending_.empty() ? fresh : pending_.append(fresh.data(), fresh.size());
  state_ = State::kReading;
  while (!bytes.empty() && TakeOne(bytes)) continue;
  if (pending_.empty() || bytes.empty()) {
    std::string(bytes).swap(pending_);  // An idle connection holds no buffer.
  } else {
    pending_.erase(0, pending_.size() - bytes.size());
  }
  if (in_frame()) last_read_ = Clock::now();
}

// Returns false if nothing more can be taken now.
bool FrameReader::TakeOne(absl::string_view& bytes) {
  using enum Handler::Verdict;
  if (to_skip_ > 0) {
    const size_t skipped = std::min(to_skip_, bytes.size());
    bytes.remove_prefix(skipped);
    to_skip_ -= skipped;
    return true;
  }
  framing::RequestHeader header;
  if (bytes.size() < sizeof header) return false;
  std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
  const absl::string_view body = bytes.substr(sizeof header, header.size);
  const Handler::Verdict verdict = handler_.Judge(header);
  if (verdict == kLater) {
    state_ = State::kHeld;
    return false;
  }
  if (verdict == kSkip || body.size() == header.size) {
    bytes.remove_prefix(sizeof header + body.size());
    to_skip_ = header.size - body.size();
    if (verdict == kRead) handler_.Take(header, absl::Cord(body), !bytes.empty());
    return true;
  }
  if (header.size <= kSmallBytes) return false;
  Arrivals::Share share = arrivals_.Take(header.size);
  std::unique_ptr<char[]> room(share == nullptr ? nullptr : new (std::nothrow) char[header.size]);
  if (room == nullptr) {
    state_ = State::kNeedsRoom;
    return false;
  }
  body.copy(room.get(), body.size());
  large_ = {header, std::move(share), std::move(room), body.size(), Clock::now()};
  bytes = {};
  return false;
}

bool FrameReader::Stalled(Time now, Duration patience) const {
  if (state_ != State::kReading || !in_frame()) return false;
  if (now - last_read_ > patience) return true;
  return large_ && arrivals_.Outstayed(now, large_->begun, last_read_, large_->received);
}

}  // namespace opmux::local

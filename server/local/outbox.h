// The replies that a connection's socket has not taken yet. It never waits. Not thread-safe.
#pragma once

#include <deque>
#include <memory>

#include "absl/strings/cord.h"
#include "kernels/core/cancellation.h"
#include "proto/local_framing.h"

namespace opmux::local {

class Outbox {
 public:
  // Writes what the socket takes at once. `owner` is kept until the rest has gone too.
  void Send(int socket, const framing::ReplyHeader& header, const absl::Cord& body,
            const std::shared_ptr<const void>& owner);

  // When the socket has room again.
  void Flush(int socket);

  bool empty() const { return unsent_.empty(); }

  // Whether the client should read before it sends more.
  bool full() const { return bytes_ + kBytesPerReply * unsent_.size() > kMostBytes; }

  bool Stalled(Time now, Duration patience) const {
    return !empty() && now - last_write_ > patience;
  }

 private:
  static constexpr size_t kMostBytes = 2 << 20;
  static constexpr size_t kBytesPerReply = 512;

  struct Unsent {
    absl::Cord bytes;
    std::shared_ptr<const void> owner;
  };

  std::deque<Unsent> unsent_;
  size_t bytes_ = 0;
  Time last_write_;
};

}  // namespace opmux::local

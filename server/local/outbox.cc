#include "server/local/outbox.h"

#include <sys/socket.h>

#include <array>

namespace opmux::local {
namespace {

// Returns how many bytes went. What a client that has gone would have read counts as written.
size_t WriteSome(int socket, absl::string_view first, const absl::Cord& rest) {
  std::array<iovec, 32> parts;
  msghdr message = {.msg_iov = parts.data()};
  const auto add = [&](absl::string_view part) {
    parts[message.msg_iovlen++] = {const_cast<char*>(part.data()), part.size()};
  };
  add(first);
  for (const absl::string_view chunk : rest.Chunks()) {
    if (message.msg_iovlen == parts.size()) break;
    add(chunk);
  }
  const ssize_t count = sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
  if (count >= 0) return count;
  return errno == EPIPE || errno == ECONNRESET ? first.size() + rest.size() : 0;
}

}  // namespace

void Outbox::Send(int socket, const framing::ReplyHeader& header, const absl::Cord& body,
                  const std::shared_ptr<const void>& owner) {
  const absl::string_view first(reinterpret_cast<const char*>(&header), sizeof header);
  const size_t written = empty() ? WriteSome(socket, first, body) : 0;
  if (written == first.size() + body.size()) return;
  if (empty()) last_write_ = Clock::now();
  absl::Cord rest(first);
  rest.Append(body);
  rest.RemovePrefix(written);
  bytes_ += rest.size();
  unsent_.push_back({std::move(rest), owner});
}

void Outbox::Flush(int socket) {
  while (!empty()) {
    absl::Cord& rest = unsent_.front().bytes;
    const size_t written = WriteSome(socket, {}, rest);
    if (written > 0) last_write_ = Clock::now();
    rest.RemovePrefix(written);
    bytes_ -= written;
    if (!rest.empty()) return;
    unsent_.pop_front();
  }
}

}  // namespace opmux::local

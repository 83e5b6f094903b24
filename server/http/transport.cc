#include "server/http/transport.h"

#include <netdb.h>
#include <poll.h>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

namespace opmux::http {
namespace {

auto Completion(Transport::Done done) {
  return [done = std::move(done)](ErrorCode error, size_t bytes) { done(error ? 0 : bytes); };
}

std::string NameOf(const asio::generic::stream_protocol::endpoint& peer, int socket) {
  std::array<char, NI_MAXHOST> host = {};
  std::array<char, NI_MAXSERV> port = {};
  const int family = peer.protocol().family();
  if (family == AF_UNIX ||
      getnameinfo(peer.data(), peer.size(), host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return absl::StrCat("unix:", socket);
  }
  return family == AF_INET ? absl::StrCat("ipv4:", host.data(), ":", port.data())
                           : absl::StrCat("ipv6:[", host.data(), "]:", port.data());
}

}  // namespace

Transport::Transport(asio::io_context& io, host::Descriptor socket, asio::ssl::context* tls)
    : socket_(io, asio::generic::stream_protocol(AF_UNSPEC, 0), socket.get()) {
  ErrorCode gone;  // The first read will find that out.
  peer_ = NameOf(socket_.remote_endpoint(gone), socket.Release());
  if (tls != nullptr) tls_.emplace(socket_, *tls);
}

void Transport::Handshake(const std::function<void(bool)>& done) {
  if (!tls_) return done(true);
  tls_->async_handshake(asio::ssl::stream_base::server, [done](ErrorCode error) { done(!error); });
}

void Transport::Read(asio::mutable_buffer room, Done done) {
  tls_ ? tls_->async_read_some(room, Completion(std::move(done)))
       : socket_.async_read_some(room, Completion(std::move(done)));
}

void Transport::Write(const absl::Cord& bytes, Done done) {
  constexpr size_t kMostPieces = 32;
  absl::InlinedVector<asio::const_buffer, 4> pieces;
  for (const absl::string_view chunk : bytes.Chunks()) {
    pieces.emplace_back(chunk.data(), chunk.size());
    if (pieces.size() == kMostPieces) break;
  }
  tls_ ? tls_->async_write_some(pieces, Completion(std::move(done)))
       : socket_.async_write_some(pieces, Completion(std::move(done)));
}

bool Transport::PeerHasClosed() {
  pollfd socket = {socket_.native_handle(), POLLRDHUP};
  return poll(&socket, 1, 0) > 0;
}

void Transport::CloseSending() { shutdown(socket_.native_handle(), SHUT_WR); }

void Transport::Close() {
  ErrorCode ignored;
  static_cast<void>(socket_.close(ignored));
}

}  // namespace opmux::http

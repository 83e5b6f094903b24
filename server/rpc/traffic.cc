#include "server/rpc/traffic.h"

#include <linux/tcp.h>
#include <netdb.h>

#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace opmux::rpc {
namespace {

// As gRPC writes it, or empty.
std::string PeerOf(int socket) {
  sockaddr_storage address = {};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  std::array<char, NI_MAXHOST> host = {};
  std::array<char, NI_MAXSERV> port = {};
  if (getpeername(socket, generic, &size) != 0 || address.ss_family == AF_UNIX ||
      getnameinfo(generic, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "";
  }
  if (absl::StrContains(host.data(), '.')) {
    return absl::StrCat("ipv4:", absl::StripPrefix(host.data(), "::ffff:"), ":", port.data());
  }
  return absl::StrCat("ipv6:%5B", host.data(), "%5D:", port.data());
}

}  // namespace

int64_t Traffic::unexplained() const {
  tcp_info info = {};
  socklen_t size = sizeof info;
  getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &size);
  return static_cast<int64_t>(info.tcpi_bytes_received) - explained_;
}

void Traffic::NoteRequest(int64_t bytes) {
  constexpr int64_t kSmall = 16 << 10;
  constexpr int64_t kHeaders = 1024;
  if (bytes > kSmall) {
    ++upsets;
  } else {
    explained_ += bytes + kHeaders;
  }
}

void TrafficTable::Add(int socket) {
  std::string peer = PeerOf(socket);
  if (peer.empty()) return;
  auto traffic = std::make_shared<Traffic>(socket);
  const std::lock_guard lock(mutex_);
  const auto [old_peer, old] = std::exchange(by_socket_[socket], {peer, traffic.get()});
  const auto found = by_peer_.find(old_peer);
  if (found != by_peer_.end() && found->second.get() == old) by_peer_.erase(found);
  by_peer_[std::move(peer)] = std::move(traffic);
}

std::shared_ptr<Traffic> TrafficTable::Find(absl::string_view peer) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_peer_.find(peer);
  return found != by_peer_.end() ? found->second : nullptr;
}

}  // namespace opmux::rpc

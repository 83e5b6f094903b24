#include "server/host/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "kernels/core/status.h"

namespace opmux::host {
namespace {

const sockaddr* Raw(const auto& address) { return reinterpret_cast<const sockaddr*>(&address); }

bool IsLoopback(const sockaddr_storage& address) {
  if (address.ss_family == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr) >> 24 == 127;
  }
  return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
}

Descriptor NewSocket(int family) {
  return Descriptor(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

bool Bind(const Descriptor& socket, const auto& address) {
  return bind(socket.get(), Raw(address), sizeof address) == 0;
}

absl::Status Obstacle(int error) { return absl::UnavailableError(std::strerror(error)); }

sockaddr_un UnixAddress(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

// The errno of an attempt to connect, where success counts as EAGAIN.
int Probe(const sockaddr_un& address) {
  const Descriptor probe = NewSocket(AF_UNIX);
  return connect(probe.get(), Raw(address), sizeof address) == 0 ? EAGAIN : errno;
}

std::string Numeric(const sockaddr_storage& address, int port) {
  std::array<char, NI_MAXHOST> host = {};
  getnameinfo(Raw(address), sizeof address, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return address.ss_family == AF_INET ? absl::StrCat(host.data(), ":", port)
                                      : absl::StrCat("[", host.data(), "]:", port);
}

absl::StatusOr<Address::Listening> ListenOnPath(const std::string& path, int mode) {
  const sockaddr_un address = UnixAddress(path);
  if (struct stat file = {}; lstat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode)) {
      return absl::UnavailableError("a file that is not a socket is there");
    }
    const int error = Probe(address);
    if (error != ECONNREFUSED) return Obstacle(error == EAGAIN ? EADDRINUSE : error);
    unlink(path.c_str());
  }
  Address::Listening listening;
  const Descriptor& socket = listening.sockets.emplace_back(NewSocket(AF_UNIX));
  if (!Bind(socket, address)) return WithContext(Obstacle(errno), "its folder");
  // No one can connect before listen, so the file is never more open than asked.
  if (chmod(path.c_str(), mode) != 0 || listen(socket.get(), SOMAXCONN) != 0)
    return Obstacle(errno);
  return listening;
}

// It lies at the same place in both families' addresses.
in_port_t& PortOf(sockaddr_storage& address) {
  return reinterpret_cast<sockaddr_in&>(address).sin_port;
}

bool IsAnyIpv4(const sockaddr_storage& address) {
  return address.ss_family == AF_INET &&
         reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr == INADDR_ANY;
}

// The errno, or 0.
int ListenOnHost(sockaddr_storage address, Address::Listening& listening) {
  Descriptor socket = NewSocket(address.ss_family);
  if (socket.get() < 0) return errno;
  const int on = 1;
  const int off = 0;
  setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  PortOf(address) = htons(listening.port);
  if (!Bind(socket, address) || listen(socket.get(), SOMAXCONN) != 0) return errno;
  socklen_t size = sizeof address;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
  listening.port = ntohs(PortOf(address));
  listening.sockets.push_back(std::move(socket));
  const bool both = address.ss_family == AF_INET6 &&
                    IN6_IS_ADDR_UNSPECIFIED(&reinterpret_cast<sockaddr_in6&>(address).sin6_addr);
  if (IsLoopback(address)) listening.loopback.push_back(Numeric(address, listening.port));
  if (both || IsAnyIpv4(address))
    listening.loopback.push_back(absl::StrCat("127.0.0.1:", listening.port));
  if (both) listening.loopback.push_back(absl::StrCat("[::1]:", listening.port));
  return 0;
}

absl::StatusOr<Address::Listening> ListenOnHosts(absl::Span<const sockaddr_storage> addresses,
                                                 int port) {
  Address::Listening listening = {.port = port};
  int error = 0;
  for (const sockaddr_storage& address : addresses) {
    // As in gRPC, 0.0.0.0 stands for both families.
    if (IsAnyIpv4(address) && ListenOnHost({.ss_family = AF_INET6}, listening) == 0) break;
    error = ListenOnHost(address, listening);
    if (error == EADDRINUSE) return Obstacle(error);
  }
  // "localhost" may also name ::1 where IPv6 is off.
  if (listening.sockets.empty()) return Obstacle(error);
  return listening;
}

}  // namespace

absl::StatusOr<Address> Address::Parse(absl::string_view text) {
  Address address;
  if (absl::string_view path = text;
      absl::ConsumePrefix(&path, "unix://") || absl::ConsumePrefix(&path, "unix:")) {
    if (path.empty() || path.size() >= sizeof(sockaddr_un::sun_path)) {
      return Invalid("the path in ", Quote(text), " must have 1 to 107 bytes");
    }
    address.path_ = std::string(path);
    return address;
  }
  const size_t colon = text.rfind(':');
  if (colon == absl::string_view::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port_) || address.port_ < 0 ||
      address.port_ > 65535) {
    return Invalid(Quote(text), " is neither host:port, as in 127.0.0.1:7470, nor unix:path");
  }
  address.host_ = std::string(text.substr(0, colon));
  const std::string name(absl::StripSuffix(absl::StripPrefix(address.host_, "["), "]"));
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port_);
  if (const int error = getaddrinfo(name.c_str(), port.c_str(), &hints, &found); error != 0) {
    return Invalid("cannot resolve the host in ", Quote(text), ": ", gai_strerror(error));
  }
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    sockaddr_storage one = {};
    std::memcpy(&one, each->ai_addr, each->ai_addrlen);
    const auto same = [&](const auto& known) { return std::memcmp(&known, &one, sizeof one) == 0; };
    if (std::ranges::none_of(address.resolved_, same)) address.resolved_.push_back(one);
  }
  freeaddrinfo(found);
  return address;
}

bool Address::is_local() const { return std::ranges::all_of(resolved_, IsLoopback); }

absl::StatusOr<Address::Listening> Address::Listen(int mode) const {
  absl::StatusOr<Listening> listening =
      is_unix() ? ListenOnPath(path_, mode) : ListenOnHosts(resolved_, port_);
  if (listening.ok()) return listening;
  return WithContext(listening.status(), "cannot listen on " + ToString());
}

std::string Address::ToString(int port) const {
  return is_unix() ? absl::StrCat("unix:", path_) : absl::StrCat(host_, ":", port);
}

bool NobodyListensAt(const std::string& path) { return Probe(UnixAddress(path)) == ECONNREFUSED; }

}  // namespace opmux::host

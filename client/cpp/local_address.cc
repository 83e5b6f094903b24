#include "client/cpp/local_address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "proto/local_framing.h"

namespace opmux::internal {
namespace {

// False for any other of gRPC's targets than host:port.
bool SplitAddress(const std::string& address, std::string& host, int& port) {
  const size_t colon = address.rfind(':');
  if (colon == std::string::npos || absl::StartsWith(address, "unix:")) return false;
  if (!absl::SimpleAtoi(address.substr(colon + 1), &port)) return false;
  absl::string_view name = absl::string_view(address).substr(0, colon);
  const bool bracketed = absl::ConsumePrefix(&name, "[") && absl::ConsumeSuffix(&name, "]");
  host = std::string(name);
  return !absl::StrContains(host, '/') && (bracketed || !absl::StrContains(host, ':'));
}

using Resolved = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<Resolved> Resolve(const std::string& host, int port) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    return absl::UnavailableError(gai_strerror(error));
  }
  return Resolved(found, freeaddrinfo);
}

// A daemon speaks first, once its local socket is up. Returns the errno, or 0.
int Knock(const addrinfo& address) {
  constexpr int kMilliseconds = 100;
  pollfd probe = {socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), POLLIN};
  int error = connect(probe.fd, address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  if (error == 0 || error == EINPROGRESS) {
    char byte = 0;
    const ssize_t count = poll(&probe, 1, kMilliseconds) > 0 ? recv(probe.fd, &byte, 1, 0) : 1;
    error = count > 0 ? 0 : count == 0 ? ECONNRESET : errno;
  }
  close(probe.fd);
  return error;
}

}  // namespace

std::string DefaultSocketOf(const std::string& address) {
  std::string host;
  int port = 0;
  if (!SplitAddress(address, host, port)) return "";
  if (host == "localhost") host = "127.0.0.1";
  if (in_addr number = {}; inet_pton(AF_INET, host.c_str(), &number) == 1) {
    if (ntohl(number.s_addr) >> 24 != 127) return "";
    return framing::DefaultSocket(absl::StrCat(host, ":", port));
  }
  in6_addr number = {};
  if (inet_pton(AF_INET6, host.c_str(), &number) != 1 || !IN6_IS_ADDR_LOOPBACK(&number)) return "";
  return framing::DefaultSocket(absl::StrCat("[::1]:", port));
}

absl::StatusOr<std::string> PlacesOf(const std::string& address) {
  if (absl::string_view path = address;
      absl::ConsumePrefix(&path, "unix://") || absl::ConsumePrefix(&path, "unix:")) {
    const std::string place = framing::PlaceOfFile(std::string(path));
    if (place.empty()) return absl::UnavailableError(std::strerror(errno));
    return "\t" + place;
  }
  std::string host;
  int port = 0;
  if (!SplitAddress(address, host, port)) return "\t";  // Only gRPC knows where that is.
  const absl::StatusOr<Resolved> found = Resolve(host, port);
  if (!found.ok()) return found.status();
  std::string places;
  const addrinfo* each = found->get();
  for (size_t i = 0; each != nullptr && i < framing::kMostPlaces; ++i, each = each->ai_next) {
    std::array<char, NI_MAXHOST> number = {};
    getnameinfo(each->ai_addr, each->ai_addrlen, number.data(), number.size(), nullptr, 0,
                NI_NUMERICHOST);
    absl::StrAppend(&places, "\t", framing::Network(), ",", number.data(), ",", port);
  }
  return places;
}

int ConnectTo(int socket, const std::string& path) {
  sockaddr_un name = {.sun_family = AF_UNIX};
  if (path.size() >= sizeof name.sun_path) return ENAMETOOLONG;
  path.copy(name.sun_path, path.size());
  if (connect(socket, reinterpret_cast<const sockaddr*>(&name), sizeof name) != 0) return errno;
  const std::string folder = framing::DefaultFolder();
  if (!absl::StartsWith(path, folder + "/")) return 0;
  ucred peer = {};
  socklen_t size = sizeof peer;
  const bool own = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
                   peer.uid == geteuid() && framing::IsPrivateFolder(folder);
  return own ? 0 : EACCES;
}

std::string WhyAbsent(const std::string& address) {
  std::string host;
  int port = 0;
  if (!SplitAddress(address, host, port)) return "";
  const absl::StatusOr<Resolved> found = Resolve(host, port);
  if (!found.ok()) return std::string(found.status().message());
  int error = ECONNREFUSED;
  for (const addrinfo* each = found->get(); each != nullptr && error != 0; each = each->ai_next) {
    error = Knock(*each);
  }
  if (error == ECONNRESET) return "it may have stopped";
  return error == 0 ? "" : std::strerror(error);
}

}  // namespace opmux::internal

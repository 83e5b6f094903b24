#include "server/host/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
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

// The errno of `action` on a new socket, or 0.
int Try(int family, const auto& action) {
  const int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) return errno;
  const int error = action(fd) == 0 ? 0 : errno;
  close(fd);
  return error;
}

// Empty if nothing is in the way.
std::string UnixObstacle(const std::string& path) {
  struct stat file = {};
  if (stat(path.c_str(), &file) != 0) {
    const std::filesystem::path folder = std::filesystem::path(path).parent_path() / ".";
    if (access(folder.c_str(), W_OK | X_OK) == 0) return "";
    return absl::StrCat("its folder: ", std::strerror(errno));
  }
  if (!S_ISSOCK(file.st_mode)) return "a file that is not a socket is there";
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, path.size());
  const int error = Try(AF_UNIX, [&](int fd) { return connect(fd, Raw(address), sizeof address); });
  if (error == ECONNREFUSED) return "";
  return error == 0 || error == EAGAIN ? "Address already in use" : std::strerror(error);
}

std::string TcpObstacle(const std::vector<sockaddr_storage>& addresses) {
  int error = 0;
  bool usable = false;
  for (const sockaddr_storage& address : addresses) {
    error = Try(address.ss_family, [&](int fd) {
      const int on = 1;
      setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
      return bind(fd, Raw(address), sizeof address);
    });
    if (error == EADDRINUSE) return std::strerror(error);
    usable |= error == 0;  // "localhost" may also name ::1 where IPv6 is off.
  }
  return usable ? "" : std::strerror(error);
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
    std::memcpy(&address.resolved_.emplace_back(), each->ai_addr, each->ai_addrlen);
  }
  freeaddrinfo(found);
  return address;
}

bool Address::is_local() const { return std::ranges::all_of(resolved_, IsLoopback); }

absl::Status Address::CheckFree() const {
  const std::string obstacle = is_unix() ? UnixObstacle(path_) : TcpObstacle(resolved_);
  if (obstacle.empty()) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("cannot listen on ", ToString(), ": ", obstacle));
}

std::string Address::ToString(int port) const {
  return is_unix() ? absl::StrCat("unix:", path_) : absl::StrCat(host_, ":", port);
}

std::string Address::ToNumericString() const {
  const sockaddr_storage& first =
      *std::ranges::min_element(resolved_, {}, &sockaddr_storage::ss_family);
  std::array<char, NI_MAXHOST> host = {};
  getnameinfo(Raw(first), sizeof first, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return first.ss_family == AF_INET ? absl::StrCat(host.data(), ":", port_)
                                    : absl::StrCat("[", host.data(), "]:", port_);
}

}  // namespace opmux::host

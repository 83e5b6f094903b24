#include "server/host/reach.h"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <algorithm>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "proto/local_framing.h"

namespace opmux::host {
namespace {

// IPv4 is written within IPv6, so that the two compare.
std::optional<in6_addr> ParseHost(const std::string& text) {
  in6_addr number = {};
  for (const std::string& each : {text, "::ffff:" + text}) {
    if (inet_pton(AF_INET6, each.c_str(), &number) == 1) return number;
  }
  return std::nullopt;
}

in6_addr HostOf(const sockaddr& address) {
  if (address.sa_family == AF_INET6)
    return reinterpret_cast<const sockaddr_in6&>(address).sin6_addr;
  in6_addr number = {};
  number.s6_addr32[2] = htonl(0xffff);
  number.s6_addr32[3] = reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr;
  return number;
}

bool IsAny(const in6_addr& host) {
  return IN6_IS_ADDR_UNSPECIFIED(&host) || (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr32[3] == 0);
}

// Whether it means this machine to whoever dials it.
bool IsRelative(const in6_addr& host) {
  return IsAny(host) || IN6_IS_ADDR_LOOPBACK(&host) ||
         (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr[12] == 127);
}

bool IsOfAnInterface(const in6_addr& host) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return false;
  bool found = false;
  for (const ifaddrs* each = first; each != nullptr && !found; each = each->ifa_next) {
    const int family = each->ifa_addr == nullptr ? AF_UNSPEC : each->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    const in6_addr own = HostOf(*each->ifa_addr);
    found = IN6_ARE_ADDR_EQUAL(&own, &host);
  }
  freeifaddrs(first);
  return found;
}

}  // namespace

void Reach::Add(const Address& address, const Address::Listening& listening, bool tls) {
  if (address.is_unix()) return files_.push_back(framing::PlaceOfFile(address.path()));
  if (!tls) std::ranges::copy(listening.loopback, std::back_inserter(plain_loopback_));
  for (const Descriptor& socket : listening.sockets) {
    socklen_t size = sizeof(sockaddr_storage);
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&bound_.emplace_back()), &size);
  }
}

bool Reach::Includes(absl::string_view place) const {
  const std::vector<std::string> words = absl::StrSplit(place, ',');
  if (words.size() == 2) return std::ranges::find(files_, place) != files_.end();
  const std::optional<in6_addr> host = words.size() == 3 ? ParseHost(words[1]) : std::nullopt;
  int port = 0;
  if (!host || !absl::SimpleAtoi(words[2], &port)) return false;
  if (bound_.empty() && files_.empty()) return IsRelative(*host);
  if (IsRelative(*host) && words[0] != framing::Network()) return false;
  return std::ranges::any_of(bound_, [&](const sockaddr_storage& each) {
    const in6_addr own = HostOf(reinterpret_cast<const sockaddr&>(each));
    if (ntohs(reinterpret_cast<const sockaddr_in&>(each).sin_port) != port) return false;
    if (IsAny(own)) return IsRelative(*host) || IsOfAnInterface(*host);
    return IN6_ARE_ADDR_EQUAL(&own, &*host);
  });
}

}  // namespace opmux::host

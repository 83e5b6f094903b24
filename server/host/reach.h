// Where a server's clients reach it.
#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "server/host/address.h"

namespace opmux::host {

class Reach {
 public:
  void Add(const Address& address, const Address::Listening& listening, bool tls);

  // The numeric loopback addresses that need no TLS.
  const std::vector<std::string>& plain_loopback() const { return plain_loopback_; }

  // Whether it listens at that place, which is written as in a local client's greeting. A server
  // that listens nowhere takes any loopback address, since that is what a client has by default.
  bool Includes(absl::string_view place) const;

 private:
  std::vector<std::string> plain_loopback_;
  std::vector<std::string> files_;
  std::vector<sockaddr_storage> bound_;
};

}  // namespace opmux::host

// An address to listen on.
#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/host/descriptor.h"

namespace opmux::host {

class Address {
 public:
  // "host:port" or "unix:path". A host name is resolved now; port 0 means any free one.
  static absl::StatusOr<Address> Parse(absl::string_view text);

  bool is_unix() const { return !path_.empty(); }
  const std::string& path() const { return path_; }

  // Whether only this machine can reach it.
  bool is_local() const;

  struct Listening {
    std::vector<Descriptor> sockets;  // They do not block.
    int port = 0;
    std::vector<std::string> loopback;  // The numeric loopback addresses that reach it.
  };

  // A socket file that no one listens on is replaced. A new one gets the permissions `mode`.
  absl::StatusOr<Listening> Listen(int mode = 0) const;

  std::string ToString() const { return ToString(port_); }
  std::string ToString(int port) const;

 private:
  std::string path_;
  std::string host_;
  int port_ = 0;
  std::vector<sockaddr_storage> resolved_;
};

// Whether the Unix socket at that path is one that its process has left behind.
bool NobodyListensAt(const std::string& path);

}  // namespace opmux::host

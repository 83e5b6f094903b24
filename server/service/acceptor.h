// Accepts connections within the cap, and hands them to a door. gRPC's own listeners have no cap,
// and stop for good when the process runs out of descriptors. Thread-safe.
#pragma once

#include <sys/eventfd.h>

#include <functional>
#include <thread>

#include "server/host/descriptor.h"
#include "server/service/connection_cap.h"

namespace opmux::service {

class Acceptor {
 public:
  struct Listener {
    host::Descriptor socket;

    // With `only_probes` the connection is beyond the cap, and the door soon closes it.
    std::function<void(host::Descriptor, bool only_probes)> take;
  };

  // The door and the cap outlive it. Without a cap, the door gets every connection.
  Acceptor(std::vector<Listener> listeners, ConnectionCap* cap);
  ~Acceptor();

 private:
  void Serve();
  bool Accept(const Listener& listener);

  const std::vector<Listener> listeners_;
  ConnectionCap* const cap_;
  const host::Descriptor stop_{eventfd(0, EFD_CLOEXEC)};
  std::thread thread_;
};

}  // namespace opmux::service

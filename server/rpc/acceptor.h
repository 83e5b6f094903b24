// Accepts connections and hands them to gRPC. Its own listeners have no cap, and stop for good when
// the process runs out of descriptors. Thread-safe.
#pragma once

#include <grpcpp/server_builder.h>
#include <sys/eventfd.h>

#include <thread>

#include "server/host/descriptor.h"
#include "server/service/connection_cap.h"

namespace opmux::rpc {

class Acceptor {
 public:
  struct Listener {
    host::Descriptor socket;
    grpc::experimental::ExternalConnectionAcceptor* server;
  };

  // The server has started. It and the cap outlive this.
  Acceptor(std::vector<Listener> listeners, service::ConnectionCap& cap);
  ~Acceptor();

 private:
  void Serve();
  bool Accept(const Listener& listener);

  const std::vector<Listener> listeners_;
  service::ConnectionCap& cap_;
  const host::Descriptor stop_{eventfd(0, EFD_CLOEXEC)};
  std::thread thread_;
};

}  // namespace opmux::rpc

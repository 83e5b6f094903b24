// The gRPC server: its listeners, its network threads and the order in which it stops.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/host/reach.h"
#include "server/inference/service.h"

namespace opmux::rpc {

class Server {
 public:
  // Takes its addresses, but no connection until Serve. The protocol, and its daemon, outlive the
  // server.
  static absl::StatusOr<std::unique_ptr<Server>> Listen(absl::Span<const host::Address> addresses,
                                                        const inference::Service& protocol);

  // Cancels what remains and waits for it to end, which a frozen client can delay without limit.
  virtual ~Server() = default;

  // The addresses that it listens on, with the ports that were chosen.
  virtual const std::vector<std::string>& addresses() const = 0;

  virtual const host::Reach& reach() const = 0;

  virtual void Serve() = 0;

  // Reports NOT_SERVING, and ends each stream once its running batch is answered.
  virtual void StopServing() = 0;

  // Whether every call has been answered, and each answer sent.
  virtual bool quiet() const = 0;

  // Closes its listeners, and removes their socket files.
  virtual void StopListening() = 0;
};

}  // namespace opmux::rpc

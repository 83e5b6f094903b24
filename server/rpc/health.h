// grpc.health.v1, on our own queues. gRPC's built-in service starts threads that compete for the
// sockets and delay other calls. Thread-safe.
#pragma once

#include <memory>

#include "server/rpc/call.h"

namespace grpc {
class Service;
}

namespace opmux::rpc {

class Health {
 public:
  static std::unique_ptr<Health> Make();

  virtual ~Health() = default;
  virtual grpc::Service& methods() = 0;

  // Waits for calls on `queue`.
  virtual void Serve(Queue& queue) = 0;

  // Reports NOT_SERVING from now on. Watchers are told, and their streams end with UNAVAILABLE.
  virtual void StopServing() = 0;
};

}  // namespace opmux::rpc

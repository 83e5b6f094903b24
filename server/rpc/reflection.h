// gRPC's reflection, on our own queues. It needs no token, and the library's own service would
// receive requests of any size, on threads of its own.
#pragma once

#include "server/rpc/methods.h"

namespace opmux::rpc {

class Reflection {
 public:
  // The methods outlive it.
  explicit Reflection(Methods& methods);

  // Waits for calls on `queue`.
  void Serve(Queue& queue) const;

 private:
  const Requester& requester_;
};

}  // namespace opmux::rpc

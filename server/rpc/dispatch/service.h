// opmux.v1.DispatchService. Requests reach it as bytes, so that it can check them before parsing.
#pragma once

#include <memory>

#include "server/rpc/caller.h"

namespace grpc {
class Service;
}

namespace opmux::rpc {

class DispatchService {
 public:
  // The daemon outlives the service.
  static std::unique_ptr<DispatchService> Make(service::Daemon& daemon);

  virtual ~DispatchService() = default;
  virtual grpc::Service& methods() = 0;

  // Waits for calls on `queue`.
  virtual void Serve(Queue& queue) = 0;

  // Streams end with UNAVAILABLE, once their running batches are answered.
  virtual void EndStreams() = 0;
};

}  // namespace opmux::rpc

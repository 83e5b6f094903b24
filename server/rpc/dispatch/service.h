// opmux.v1.DispatchService. Requests reach it as bytes, so that it can check them before parsing.
#pragma once

#include "server/rpc/dispatch/stream_call.h"
#include "server/rpc/engine_method.h"
#include "server/rpc/methods.h"
#include "server/rpc/quick_call.h"

namespace opmux::rpc {

class DispatchService {
 public:
  static constexpr absl::string_view kName = "opmux.v1.DispatchService";

  // The methods and the daemon outlive the service.
  DispatchService(Methods& methods, service::Daemon& daemon);

  // Waits for calls on `queue`.
  void Serve(Queue& queue);

  // Streams end with UNAVAILABLE, once their running batches are answered.
  void EndStreams();

 private:
  std::deque<EngineMethod<service::Exchange, service::Daemon&, wire::Envelope>> unary_;
  std::deque<StreamMethod> streams_;
  std::deque<QuickMethod> quick_;
};

}  // namespace opmux::rpc

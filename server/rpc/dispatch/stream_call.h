// ExecuteStream and LoadModel. A stream reads its next request only when the last reply has been
// written, so gRPC's flow control holds back a client that does not read.
#pragma once

#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "server/rpc/caller.h"
#include "server/service/exchange.h"

namespace opmux::rpc {

// It outlives its calls. Thread-safe.
class StreamMethod {
 public:
  StreamMethod(service::Daemon& daemon, wire::Envelope envelope, const Requester& requester)
      : daemon_(daemon), envelope_(envelope), requester_(requester) {}

  // Waits for calls on `queue`.
  void Serve(Queue& queue);

  // Each stream, now or later, ends with UNAVAILABLE once its running batch is answered.
  void EndAll();

 private:
  class StreamCall;

  service::Daemon& daemon_;
  const wire::Envelope envelope_;
  const Requester& requester_;

  std::mutex mutex_;  // Guards the rest.
  bool ending_ = false;
  absl::flat_hash_set<StreamCall*> reading_;  // Whoever removes a call from here carries it on.
};

}  // namespace opmux::rpc

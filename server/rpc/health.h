// grpc.health.v1, on our own queues. gRPC's built-in service starts threads that compete for the
// sockets and delay other calls. Thread-safe.
#pragma once

#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "server/rpc/methods.h"
#include "server/rpc/quick_call.h"

namespace opmux::rpc {

class Health {
 public:
  static constexpr absl::string_view kName = "grpc.health.v1.Health";

  // The methods outlive it.
  explicit Health(Methods& methods);

  // Waits for calls on `queue`.
  void Serve(Queue& queue);

  // The reply to a Check of the whole daemon.
  absl::Cord Report();

  // Reports NOT_SERVING from now on. Watchers are told, and their streams end with UNAVAILABLE.
  void StopServing();

 private:
  class WatchCall;

  absl::StatusOr<absl::Cord> Check(const absl::Cord& bytes);

  const QuickMethod check_;
  const Requester& watch_;

  std::mutex mutex_;  // Guards the rest.
  bool serving_ = true;
  absl::flat_hash_set<WatchCall*> waiting_;  // Whoever removes a call from here finishes it.
};

}  // namespace opmux::rpc

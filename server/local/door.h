// The local door: Unix sockets that take shared memory, and calls without gRPC.
#pragma once

#include <deque>

#include "server/host/reach.h"
#include "server/local/call_loop.h"
#include "server/local/greeter.h"

namespace opmux::local {

struct DoorOptions {
  std::optional<host::Address> socket;  // The one that the operator named.
  bool default_sockets = true;
  bool takes_calls = true;  // Otherwise it takes only memory.
  SharingLimits sharing;
};

class Door {
 public:
  // `grpc` is that of the same daemon, which outlives the door. Each of its plain loopback
  // addresses gets a default socket.
  static absl::StatusOr<std::unique_ptr<Door>> Open(const DoorOptions& options,
                                                    const host::Reach& grpc,
                                                    service::Daemon& daemon);

  // Cancels what remains, and waits for it to end.
  ~Door();

  const std::vector<std::string>& paths() const { return paths_; }

  // Reports that it is not serving, and ends each stream once its running batch is answered.
  void StopServing();

  // Whether every call has been answered, and each answer sent.
  bool quiet() const { return shared_.unanswered == 0 && shared_.writing == 0; }

  void RemoveFiles();

 private:
  Door(const DoorOptions& options, host::Reach grpc, service::Daemon& daemon)
      : takes_calls_(options.takes_calls), grpc_(std::move(grpc)), shared_{daemon} {}

  void Welcome(Descriptor socket, const Greeting& greeting);

  const bool takes_calls_;
  const host::Reach grpc_;
  std::optional<std::string> own_place_;  // The named socket, which a client's address may be too.
  Shared shared_;
  std::vector<std::string> paths_;
  std::deque<CallLoop> loops_;
  size_t welcomed_ = 0;  // For the greeter's thread.
  std::unique_ptr<Greeter> greeter_;
};

}  // namespace opmux::local

// Calls over the daemon's Unix socket. A blocking call has a connection to itself, so it needs no
// second thread. Thread-safe, and sound across a fork.
#pragma once

#include "client/cpp/link.h"

namespace opmux::internal {

class LocalChannel {
 public:
  explicit LocalChannel(LocalTarget target)
      : target_(std::make_shared<LocalTarget>(std::move(target))) {}

  // Any of these may fail with a status that NeedsGrpc.
  absl::Status Call(Method method, const Bytes& request, MessageLite& reply, Deadline deadline);
  absl::StatusOr<std::unique_ptr<Duplex>> Open(Method method, Deadline deadline) const;
  std::shared_ptr<CallQueue> NewQueue() const;

 private:
  absl::StatusOr<std::unique_ptr<Link>> Dial(Deadline deadline) const;

  const std::shared_ptr<const LocalTarget> target_;
  std::vector<std::unique_ptr<Link>> idle_;  // Guarded by ForkMutex.
};

}  // namespace opmux::internal

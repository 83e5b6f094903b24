// The HTTP door: the Open Inference Protocol under /v2.
#pragma once

#include "server/host/address.h"
#include "server/inference/service.h"

namespace opmux::http {

class Door {
 public:
  // Without an address it starts nothing. The protocol outlives the door.
  static absl::StatusOr<std::unique_ptr<Door>> Open(absl::Span<const host::Address> addresses,
                                                    const inference::Service& protocol);

  // Cancels what remains, and waits for it to end.
  virtual ~Door() = default;

  // Where it listens, with the ports that were chosen.
  virtual const std::vector<std::string>& urls() const = 0;

  // Reports that it is not ready, and closes each connection after its next reply.
  virtual void StopServing() = 0;

  // Whether every request that has arrived has been answered, and each answer sent.
  virtual bool quiet() const = 0;

  // Closes its listeners, and removes their socket files.
  virtual void StopListening() = 0;
};

}  // namespace opmux::http

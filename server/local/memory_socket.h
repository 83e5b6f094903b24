// The Unix socket over which clients hand shared memory to the daemon; docs/shared-memory.md has
// the exchange. One thread serves it, and waits for no client.
#pragma once

#include <memory>

#include "server/local/mapping.h"
#include "server/memory/regions.h"

namespace opmux::local {

class MemorySocket {
 public:
  // `regions` outlives it.
  static std::unique_ptr<MemorySocket> Start(Descriptor listener, const SharingLimits& limits,
                                             Regions& regions);

  // Removes all its regions. Each connection closes when the work that uses its region ends.
  virtual ~MemorySocket() = default;
};

}  // namespace opmux::local

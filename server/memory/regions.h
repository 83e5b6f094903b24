// The shared memory that clients have handed over, by id. Thread-safe.
#pragma once

#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "server/memory/payload.h"

namespace opmux {

class Regions {
 public:
  // Gives the region an id that cannot be guessed.
  uint64_t Add(std::shared_ptr<const Region> region);

  // Work that has attached the region goes on using it, but no further work can.
  void Remove(uint64_t id);

  // Null if there is no such region.
  std::shared_ptr<const Region> Find(uint64_t id) const;

  // Gives each span its address or its fault. Returns false if any span has a fault.
  bool Attach(Payload& payload) const;

  int64_t count() const;

 private:
  bool Attach(absl::Span<Payload::Place> places, bool writing, HeldRegions& held) const;

  mutable std::mutex mutex_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<const Region>> regions_;  // Guarded by mutex_.
};

}  // namespace opmux

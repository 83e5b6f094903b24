// The shared memory that clients have handed over, by id. Thread-safe.
#pragma once

#include <mutex>

#include "server/engine/batch.h"

namespace opmux {

// A mapping that lasts as long as any pointer to this does.
struct Region {
  std::byte* data;
  uint64_t size;
  bool writable;
  uint64_t file;  // As in a Payload.
};

class Regions {
 public:
  using Held = absl::InlinedVector<std::shared_ptr<const Region>, 1>;

  // Gives it an id that cannot be guessed.
  uint64_t Add(std::shared_ptr<const Region> region);

  // No further work can use it.
  void Remove(uint64_t id);

  // Gives each shared span its data or its fault, and adds the regions that they are in to `held`.
  // False if any has a fault.
  bool Attach(absl::Span<Payload::Place> places, bool writing, Held& held) const;

  int64_t count() const;

 private:
  std::shared_ptr<const Region> Find(uint64_t id) const;

  mutable std::mutex mutex_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<const Region>> regions_;  // Guarded by mutex_.
};

}  // namespace opmux

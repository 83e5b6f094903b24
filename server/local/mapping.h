// Maps a file that a client sent, once it is sure that the client cannot make an access fault.
#pragma once

#include <memory>
#include <mutex>

#include "server/host/descriptor.h"
#include "server/memory/regions.h"

namespace opmux::local {

using host::Descriptor;

// For all regions together.
struct SharingLimits {
  int64_t regions = 0;
  int64_t bytes = 0;

  // Pages that no one has allocated yet. The daemon would be charged for those that it touches.
  int64_t unallocated_bytes = 0;
};

// Thread-safe, and owned by a shared_ptr.
class Mapper : public std::enable_shared_from_this<Mapper> {
 public:
  explicit Mapper(const SharingLimits& limits) : limits_(limits) {}

  // On success the region takes `connection`, and closes it after it has been unmapped.
  absl::StatusOr<std::shared_ptr<const Region>> Map(const Descriptor& file, Descriptor& connection);

 private:
  struct Mapped;

  absl::Status Take(const SharingLimits& share);
  void GiveBack(const SharingLimits& share);

  const SharingLimits limits_;

  std::mutex mutex_;
  SharingLimits used_;  // Guarded by mutex_.
};

}  // namespace opmux::local

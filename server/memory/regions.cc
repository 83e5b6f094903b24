#include "server/memory/regions.h"

#include <random>

#include "kernels/core/status.h"

namespace opmux {
namespace {

absl::Status CheckSpan(const Region* region, const Payload::Place& span, bool writing) {
  if (region == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "region ", span.region, " is unknown; hand it to this daemon's --memory_socket, and keep ",
        "that connection open"));
  }
  if (span.offset > region->size || span.size > region->size - span.offset) {
    return Invalid("its span of ", span.size, " bytes at offset ", span.offset,
                   " passes the end of a region of ", region->size, " bytes");
  }
  if (writing && !region->writable) return Invalid("its region is read-only");
  return absl::OkStatus();
}

}  // namespace

uint64_t Regions::Add(std::shared_ptr<const Region> region) {
  std::random_device entropy("getentropy");
  std::uniform_int_distribution<uint64_t> ids(1);
  const std::lock_guard lock(mutex_);
  while (true) {
    const uint64_t id = ids(entropy);
    if (regions_.try_emplace(id, region).second) return id;
  }
}

void Regions::Remove(uint64_t id) {
  std::unique_lock lock(mutex_);
  const auto removed = regions_.extract(id);
  lock.unlock();  // Unmapping can take long.
}

std::shared_ptr<const Region> Regions::Find(uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(id);
  return found == regions_.end() ? nullptr : found->second;
}

bool Regions::Attach(Payload& payload) const {
  const bool inputs = Attach(absl::MakeSpan(payload.inputs), /*writing=*/false, payload.regions);
  const bool outputs = Attach(absl::MakeSpan(payload.outputs), /*writing=*/true, payload.regions);
  return inputs && outputs;
}

bool Regions::Attach(absl::Span<Payload::Place> places, bool writing, HeldRegions& held) const {
  bool sound = true;
  const Region* region = nullptr;
  uint64_t id = 0;  // No region has it.
  for (Payload::Place& span : places) {
    if (!span.shared) continue;
    if (span.region != id) {
      std::shared_ptr<const Region> found = Find(id = span.region);
      region = found.get();
      if (found != nullptr) held.push_back(std::move(found));
    }
    if (absl::Status fault = CheckSpan(region, span, writing); !fault.ok()) {
      span.fault = std::move(fault);
      sound = false;
    } else if (span.data_size == 0) {
      span.data = Borrow(region->data + span.offset);
      span.file = region->file;
    }
  }
  return sound;
}

int64_t Regions::count() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(regions_);
}

}  // namespace opmux

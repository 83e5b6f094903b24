#include "kernels/gpu/allocator.h"

#include "kernels/core/status.h"

namespace opmux::gpu {
namespace {

int64_t Padded(int64_t bytes) { return RoundUp(bytes, Accelerator::kGranule); }

}  // namespace

class Allocator::Block {
 public:
  Block(std::shared_ptr<Allocator> owner, Range range)
      : address(*range.segment->memory + range.offset), owner_(std::move(owner)), range_(range) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { owner_->Free(range_); }

  Address address;

 private:
  std::shared_ptr<Allocator> owner_;
  Range range_;
};

Allocator::Allocator(std::shared_ptr<Driver> driver, int64_t limit)
    : driver_(std::move(driver)),
      limit_(limit),
      shared_size_(Padded(std::min<int64_t>(16 << 20, limit / 16))) {}

// In runs that are small enough for a shared segment, where each buffer's place can be used again
// as soon as it is free.
absl::Status Allocator::Allocate(absl::Span<const int64_t> sizes, absl::Span<Buffer> buffers) {
  for (size_t begin = 0, end = 0; begin < sizes.size(); begin = end) {
    int64_t total = Padded(sizes[end++]);
    while (end < sizes.size() && Shares(total + Padded(sizes[end]))) total += Padded(sizes[end++]);
    if (total == 0) continue;
    const absl::StatusOr<Range> run = Take(total);
    if (!run.ok()) {
      std::ranges::fill(buffers, nullptr);
      return run.status();
    }
    Divide(*run, sizes.subspan(begin, end - begin), buffers.subspan(begin));
  }
  return absl::OkStatus();
}

void Allocator::Divide(Range next, absl::Span<const int64_t> sizes, absl::Span<Buffer> buffers) {
  const std::shared_ptr<Allocator> self = shared_from_this();
  for (size_t i = 0; i < sizes.size(); ++i, next.offset += next.size) {
    next.size = Padded(sizes[i]);
    if (next.size == 0) continue;
    auto block = std::make_shared<Block>(self, next);
    auto* handle = reinterpret_cast<std::byte*>(&block->address);
    buffers[i] = Buffer(std::move(block), handle);
  }
}

absl::StatusOr<Allocator::Range> Allocator::Take(int64_t bytes) {
  const bool shared = Shares(bytes);
  {
    const std::lock_guard lock(mutex_);
    if (const std::optional<Range> kept = TakeKept(bytes, shared)) return *kept;
  }
  absl::StatusOr<Range> fresh = Grow(bytes, shared ? shared_size_ : bytes);
  if (!absl::IsResourceExhausted(fresh.status())) return fresh;
  Trim(Time::max());
  return Grow(bytes, bytes);
}

std::optional<Allocator::Range> Allocator::TakeKept(int64_t bytes, bool shared) {
  Range found = {};
  if (shared) {
    const auto gap = gaps_.lower_bound({bytes, nullptr, 0});
    if (gap == gaps_.end()) return std::nullopt;
    found = *gap;
    RemoveGap(found);
    if (found.size > bytes) AddGap({found.size - bytes, found.segment, found.offset + bytes});
  } else {
    const auto idle = std::ranges::find_if(segments_, [bytes](const Segment& each) {
      return !each.shared && each.used == 0 && each.size >= bytes && each.size <= bytes + bytes / 8;
    });
    if (idle == segments_.end()) return std::nullopt;
    found.segment = &*idle;
  }
  found.segment->used += bytes;
  used_ += bytes;
  return Range{bytes, found.segment, found.offset};
}

// The driver is called without the lock, once the bytes have been counted.
absl::StatusOr<Allocator::Range> Allocator::Grow(int64_t bytes, int64_t size) {
  std::unique_lock lock(mutex_);
  if (held_ + size > limit_) {
    return absl::ResourceExhaustedError(
        absl::StrCat(FormatBytes(static_cast<double>(bytes)), " more would pass the budget of ",
                     FormatBytes(static_cast<double>(limit_)), "; raise --gpu_memory_budget"));
  }
  held_ += size;
  lock.unlock();
  absl::StatusOr<Memory> memory = driver_->Allocate(size);
  lock.lock();
  if (!memory.ok()) {
    held_ -= size;
    return WithContext(memory.status(),
                       absl::StrCat("allocating ", FormatBytes(static_cast<double>(size))));
  }
  Segment& segment =
      segments_.emplace_back(Segment{*std::move(memory), size, Shares(bytes), bytes});
  if (size > bytes) AddGap({size - bytes, &segment, bytes});
  used_ += bytes;
  return Range{bytes, &segment, 0};
}

void Allocator::Free(Range range) {
  const std::lock_guard lock(mutex_);
  Segment& segment = *range.segment;
  used_ -= range.size;
  segment.used -= range.size;
  if (segment.used == 0) segment.idle_since = Clock::now();
  if (!segment.shared) return;
  if (const auto next = segment.gaps.find(range.offset + range.size); next != segment.gaps.end()) {
    range.size += next->second;
    RemoveGap({next->second, &segment, next->first});
  }
  if (const auto next = segment.gaps.lower_bound(range.offset); next != segment.gaps.begin()) {
    if (const auto [offset, size] = *std::prev(next); offset + size == range.offset) {
      range = {range.size + size, &segment, offset};
      RemoveGap({size, &segment, offset});
    }
  }
  AddGap(range);
}

void Allocator::AddGap(Range gap) {
  gap.segment->gaps.emplace(gap.offset, gap.size);
  gaps_.insert(gap);
}

void Allocator::RemoveGap(Range gap) {
  gap.segment->gaps.erase(gap.offset);
  gaps_.erase(gap);
}

void Allocator::Trim(Time idle_since) {
  std::list<Segment> dropped;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  for (auto next = segments_.begin(); next != segments_.end();) {
    const auto segment = next++;
    if (segment->used > 0 || segment->idle_since > idle_since) continue;
    if (segment->shared) RemoveGap({segment->size, &*segment, 0});
    held_ -= segment->size;
    dropped.splice(dropped.end(), segments_, segment);
  }
}

int64_t Allocator::used() const {
  const std::lock_guard lock(mutex_);
  return used_;
}

}  // namespace opmux::gpu

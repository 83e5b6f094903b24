#include "server/plan/arena.h"

#include <algorithm>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "kernels/core/shape.h"

namespace opmux {
namespace {

int64_t Padded(const ArenaBlock& block) { return RoundUp(block.bytes, 64); }

// The free ranges of an arena that can grow. Ranges never join across `border`.
class FreeRanges {
 public:
  explicit FreeRanges(int64_t border) : border_(border), end_(border) {}

  int64_t end() const { return end_; }

  // Uses the smallest range that fits. If none does, the arena grows by what is missing.
  int64_t Take(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      Erase(offset);
      if (size > bytes) Insert(offset + bytes, size - bytes);
      return offset;
    }
    const int64_t offset = EraseRangeEndingAt(end_);
    end_ = offset + bytes;
    return offset;
  }

  void Give(int64_t offset, int64_t bytes) {
    int64_t end = offset + bytes;
    if (end != border_ && by_offset_.contains(end)) end += Erase(end);
    offset = EraseRangeEndingAt(offset);
    Insert(offset, end - offset);
  }

 private:
  void Insert(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  // Returns the range's size.
  int64_t Erase(int64_t offset) {
    const int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  // Returns where the range began, or `end` if there is none that may be joined there.
  int64_t EraseRangeEndingAt(int64_t end) {
    const auto after = by_offset_.lower_bound(end);
    if (end == border_ || after == by_offset_.begin()) return end;
    const auto [offset, bytes] = *std::prev(after);
    return offset + bytes == end ? end - Erase(offset) : end;
  }

  const int64_t border_;
  int64_t end_;
  absl::btree_map<int64_t, int64_t> by_offset_;
  absl::btree_set<std::pair<int64_t, int64_t>> by_size_;
};

// It goes through the launches backwards, so that the results are placed first. A block is then
// taken at its last use, and given back at the launch that writes it. Returns the arena's end.
int64_t PlaceInTurn(absl::Span<ArenaBlock> blocks, int64_t border) {
  std::vector<ArenaBlock*> others;
  for (ArenaBlock& block : blocks) {
    if (!block.result) others.push_back(&block);
  }
  std::ranges::sort(others, std::greater(), [&](const ArenaBlock* block) {
    return std::tuple(block->last, block->bytes, blocks.data() - block);
  });
  FreeRanges ranges(border);
  auto latest = blocks.rbegin();  // The last block that has not been given back.
  for (ArenaBlock* block : others) {
    for (; latest->first > block->last; ++latest) ranges.Give(latest->offset, Padded(*latest));
    block->offset = ranges.Take(Padded(*block));
  }
  return ranges.end();
}

// Each block goes to the lowest gap that fits. That mostly wastes less, but takes quadratic time.
int64_t PlaceLargestFirst(absl::Span<ArenaBlock> blocks, int64_t border) {
  std::vector<ArenaBlock*> waiting;
  std::vector<ArenaBlock*> placed;  // By offset.
  for (ArenaBlock& block : blocks) (block.result ? placed : waiting).push_back(&block);
  std::ranges::sort(waiting, std::greater(), [&](const ArenaBlock* block) {
    return std::tuple(block->bytes, blocks.data() - block);
  });
  int64_t end = border;
  for (ArenaBlock* block : waiting) {
    const int64_t bytes = Padded(*block);
    const auto from = [&](int64_t at) { return at < border && at + bytes > border ? border : at; };
    block->offset = from(0);
    for (const ArenaBlock* other : placed) {
      if (other->offset >= block->offset + bytes) break;
      if (other->first > block->last || (!other->result && other->last < block->first)) continue;
      block->offset = from(std::max(block->offset, other->offset + Padded(*other)));
    }
    placed.insert(std::ranges::upper_bound(placed, block->offset, {}, &ArenaBlock::offset), block);
    end = std::max(end, block->offset + bytes);
  }
  return end;
}

}  // namespace

ArenaSize LayOut(absl::Span<ArenaBlock> blocks) {
  constexpr int64_t kBytesWorthAnotherTry = 256 << 10;
  constexpr size_t kMostBlocksForAnotherTry = 1024;
  int64_t border = 0;
  for (ArenaBlock& block : blocks) {
    if (block.result) block.offset = std::exchange(border, border + Padded(block));
  }
  int64_t end = PlaceInTurn(blocks, border);
  if (end - border > kBytesWorthAnotherTry && blocks.size() <= kMostBlocksForAnotherTry) {
    std::vector<ArenaBlock> other(blocks.begin(), blocks.end());
    if (const int64_t other_end = PlaceLargestFirst(absl::MakeSpan(other), border);
        other_end < end) {
      end = other_end;
      std::ranges::copy(other, blocks.begin());
    }
  }
  return {border, end - border};
}

}  // namespace opmux

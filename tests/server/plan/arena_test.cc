#include "server/plan/arena.h"

#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace opmux::test {
namespace {

constexpr int kLaunches = 40;

int LastOf(const ArenaBlock& block) { return block.result ? kLaunches : block.last; }

std::vector<ArenaBlock> RandomBlocks(Rng& rng, int64_t scale) {
  std::vector<ArenaBlock> blocks;
  for (int launch = 0; launch < kLaunches; ++launch) {
    for (size_t count = rng() % 4; count > 0; --count) {
      const int lifetime = static_cast<int>(rng() % (rng() % 4 == 0 ? kLaunches : 3));
      blocks.push_back({scale * static_cast<int64_t>(1 + rng() % (64 << rng() % 8)), launch,
                        std::min(launch + lifetime, kLaunches), rng() % 12 == 0});
    }
  }
  return blocks;
}

// What separate allocations would take at most, which no layout can beat.
int64_t MostInUse(const std::vector<ArenaBlock>& blocks) {
  std::array<int64_t, kLaunches + 1> in_use = {};
  for (const ArenaBlock& block : blocks) {
    for (int at = block.first; at <= LastOf(block); ++at) in_use[at] += RoundUp(block.bytes, 64);
  }
  return std::ranges::max(in_use);
}

TEST(Arena, BlocksInUseTogetherNeverOverlapAndLittleIsWasted) {
  Rng rng(1);
  int64_t used = 0;
  int64_t least = 0;
  for (int round = 0; round < 500; ++round) {
    std::vector<ArenaBlock> blocks = RandomBlocks(rng, round % 50 < 25 ? 1 : 1001);
    const auto [results, work] = LayOut(absl::MakeSpan(blocks));
    for (const ArenaBlock& a : blocks) {
      const int64_t end = a.offset + a.bytes;
      ASSERT_EQ(a.offset % 64, 0);
      ASSERT_LE(end, a.result || a.offset < results ? results : results + work);
      for (const ArenaBlock& b : blocks) {
        const bool together = &a != &b && a.first <= LastOf(b) && b.first <= LastOf(a);
        ASSERT_TRUE(!together || end <= b.offset || b.offset + b.bytes <= a.offset) << round;
      }
    }
    ASSERT_LE(results + work, 2 * MostInUse(blocks));
    used += results + work;
    least += MostInUse(blocks);
  }
  EXPECT_LE(used, least + least / 4);
}

TEST(Arena, AChainAlternatesBetweenItsResultsRoomAndOneMore) {
  std::vector<ArenaBlock> blocks;
  blocks.reserve(9);
  for (int launch = 0; launch < 9; ++launch)
    blocks.push_back({640, launch, launch + 1, launch == 8});
  const ArenaSize size = LayOut(absl::MakeSpan(blocks));
  EXPECT_EQ(size.result_bytes, 640);
  EXPECT_EQ(size.work_bytes, 640);
}

}  // namespace
}  // namespace opmux::test

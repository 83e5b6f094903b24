#include "kernels/core/lru_cache.h"

#include <string>

#include "kernels/core/scratch.h"
#include "tests/support/expect.h"

namespace opmux::test {
namespace {

using testing::ElementsAre;

TEST(LruCache, DropsTheLeastRecentlyUsedToStayWithinBothLimits) {
  LruCache<std::string, int> cache(/*max_entries=*/3, /*max_bytes=*/100);
  for (int i = 0; i < 3; ++i) EXPECT_THAT(cache.Put(std::to_string(i), i, 10), ElementsAre());
  EXPECT_EQ(*cache.Find("0"), 0);
  EXPECT_THAT(cache.Put("3", 3, 10), ElementsAre(1));
  EXPECT_THAT(cache.Put("4", 4, 90), ElementsAre(2, 0));
  EXPECT_EQ(cache.bytes(), 100);
  EXPECT_EQ(cache.Find("0"), nullptr);
  EXPECT_EQ(cache.EraseOldest(), 3);
}

TEST(LruCache, AValueThatIsTooLargeStillReplacesTheOldOne) {
  LruCache<std::string, int> cache(3, 100);
  cache.Put("other", 0, 10);
  cache.Put("a", 1, 10);
  EXPECT_THAT(cache.Put("a", 2, 101), ElementsAre(1, 2));
  EXPECT_EQ(cache.Find("a"), nullptr);
  EXPECT_THAT(cache.Clear(), ElementsAre(0));
  EXPECT_EQ(cache.bytes(), 0);
  EXPECT_EQ(cache.EraseOldest(), std::nullopt);
}

TEST(Scratch, ACalleeTakesOnlyWhatItsCallerLeftAndNeverMore) {
  std::array<std::byte, 256> memory;
  Scratch caller(memory.data(), memory.size());
  EXPECT_EQ(caller.Take(1), memory.data());
  EXPECT_EQ(Scratch(caller).Take(192), &memory[64]);
  EXPECT_THROW(Scratch(caller).Take(193), std::length_error);
  EXPECT_EQ(caller.Take(1), &memory[64]);
}

}  // namespace
}  // namespace opmux::test

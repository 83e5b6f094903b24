// The caps on prepared calls, on a clock that the test owns.
#include "server/engine/prepared_calls.h"

#include "tests/support/expect.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

class PreparedCallsTest : public testing::Test {
 protected:
  static constexpr int64_t kBudget = 64 << 20;

  bool Add(const std::string& client, int handle, int64_t bytes = 1000, uint64_t epoch = 0) {
    auto planned = std::make_shared<PlannedBatch>();
    planned->own_bytes = bytes;
    return calls_.Add(clients_.Named(client), std::to_string(handle),
                      std::make_shared<PreparedCall>(planned, Payload(), regions_), epoch, now_);
  }

  bool Has(const std::string& client, int handle) {
    return calls_.Find(clients_.Named(client), std::to_string(handle), now_) != nullptr;
  }

  Runner runner_;
  BufferPool pool_{runner_.cpu()};
  MemoryBudget budget_{kBudget, pool_, {}};
  metrics::Clients clients_;
  Regions regions_;
  PlanCache plans_{0};
  PreparedCalls calls_{budget_, plans_};
  Time now_;
};

TEST_F(PreparedCallsTest, AHandleIsItsCallersAndIsChargedToIt) {
  ASSERT_TRUE(Add("a", 1));
  ASSERT_TRUE(Add("a", 1));
  EXPECT_TRUE(Has("a", 1));
  EXPECT_FALSE(Has("b", 1));
  EXPECT_EQ(budget_.used(), 1000);
  EXPECT_EQ(clients_.Named("a")->held_bytes, 1000);
  EXPECT_TRUE(calls_.EvictOne());
  EXPECT_FALSE(calls_.EvictOne());
  EXPECT_EQ(budget_.used(), 0);
}

TEST_F(PreparedCallsTest, AFloodOfHandlesPushesOutOnlyItsOwn) {
  ASSERT_TRUE(Add("modest", 0));
  for (int i = 0; i < 3000; ++i) ASSERT_TRUE(Add("many", i));
  EXPECT_EQ(budget_.used(), 1000 * (1 + PreparedCalls::kMostPerCaller));
  for (int i = 0; i < 100; ++i) ASSERT_TRUE(Add("large", i, 1 << 20));
  EXPECT_LE(budget_.used(), kBudget / 8);
  EXPECT_FALSE(Add("huge", 0, kBudget / 8 + 1));
  EXPECT_TRUE(Has("modest", 0) && Has("many", 2999) && Has("large", 99));
  EXPECT_FALSE(Has("many", 0) || Has("large", 0));
}

TEST_F(PreparedCallsTest, TheNumberInAllIsCappedToo) {
  for (size_t i = 0; i < PreparedCalls::kMostInAll + 100; ++i) {
    Add(std::to_string(i % 20), static_cast<int>(i), 1);
  }
  EXPECT_EQ(budget_.used(), PreparedCalls::kMostInAll);
}

TEST_F(PreparedCallsTest, AnIdleOneExpires) {
  ASSERT_TRUE(Add("a", 1) && Add("a", 2));
  now_ += PreparedCalls::kLongestIdle / 2;
  ASSERT_TRUE(Has("a", 1));
  calls_.DropIdle(now_ + PreparedCalls::kLongestIdle / 2);
  EXPECT_TRUE(Has("a", 1));
  EXPECT_FALSE(Has("a", 2));
}

TEST_F(PreparedCallsTest, APlanFromBeforeARemovalIsNotKept) {
  plans_.Drop([](const Plan&) { return true; });
  EXPECT_FALSE(Add("a", 1, 1000, /*epoch=*/0));
  EXPECT_TRUE(Add("a", 1, 1000, plans_.epoch()));
}

}  // namespace
}  // namespace opmux::test

#include "server/memory/memory_budget.h"
#include "tests/support/expect.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

using absl::StatusCode;

constexpr int64_t kMiB = 1 << 20;

class MemoryTest : public testing::Test {
 protected:
  Registry registry_;
  std::unique_ptr<HostDevice> cpu_ = SetUpCpu(registry_, cpu::Target::kScalar, 1);
  BufferPool pool_{*cpu_};
  int releases_ = 0;
  MemoryBudget budget_{10 * kMiB, pool_, {.on_release = [this] { ++releases_; }}};
};

TEST_F(MemoryTest, WhatCanNeverFitIsExhausted) {
  Reservation request(budget_);
  EXPECT_TRUE(Fails(request.Hold(11 * kMiB), StatusCode::kResourceExhausted, "--memory_budget"));
  ASSERT_TRUE(IsOk(request.Hold(kMiB)));
  EXPECT_TRUE(Fails(request.Need(9 * kMiB + 1), StatusCode::kResourceExhausted, "10 MiB"));
  EXPECT_TRUE(Fails(request.Need(1e30), StatusCode::kResourceExhausted));
  EXPECT_TRUE(IsOk(request.Need(9 * kMiB)));
}

TEST_F(MemoryTest, ARequestWaitsForRunningWork) {
  Reservation waiting(budget_);
  {
    Reservation running(budget_);
    ASSERT_TRUE(IsOk(running.Need(8 * kMiB)) && running.TryClaim());
    ASSERT_TRUE(IsOk(waiting.Need(8 * kMiB)));
    EXPECT_FALSE(waiting.TryClaim());
  }
  EXPECT_EQ(releases_, 1);
  EXPECT_TRUE(waiting.TryClaim());
  waiting.Shrink(kMiB);
  EXPECT_EQ(budget_.used(), kMiB);
}

TEST_F(MemoryTest, WaitingInputsNeverCrowdOutWhatAWaiterNeeds) {
  Reservation first(budget_);
  Reservation second(budget_);
  ASSERT_TRUE(IsOk(first.Hold(2 * kMiB)) && IsOk(first.Need(6 * kMiB)));
  EXPECT_TRUE(Fails(second.Hold(3 * kMiB), StatusCode::kUnavailable, "try again"));
  EXPECT_TRUE(IsOk(second.Hold(2 * kMiB)));
  EXPECT_TRUE(first.TryClaim());
}

TEST_F(MemoryTest, WhatIsEvictableGoesOnlyIfThatMakesEnoughRoom) {
  std::optional<Reservation> cached;
  const auto evict = [&](const absl::Status&) {
    cached.reset();
    return true;
  };
  MemoryBudget budget(10 * kMiB, pool_, {.evict = evict});
  ASSERT_TRUE(IsOk(cached.emplace(budget, Reservation::kEvictable).Hold(2 * kMiB)));
  Reservation first(budget);
  Reservation second(budget);
  ASSERT_TRUE(IsOk(first.Hold(7 * kMiB)));
  EXPECT_TRUE(Fails(second.Hold(4 * kMiB), StatusCode::kUnavailable));
  EXPECT_TRUE(Fails(second.Hold(11 * kMiB), StatusCode::kResourceExhausted));
  EXPECT_TRUE(cached.has_value());
  EXPECT_TRUE(IsOk(second.Hold(3 * kMiB)));
  ASSERT_FALSE(cached.has_value());
}

TEST_F(MemoryTest, AClaimLeavesTheFreeingOfIdleBuffersToTheNextAllocation) {
  pool_.Allocate(4 * kMiB);
  Reservation request(budget_);
  ASSERT_TRUE(IsOk(request.Need(8 * kMiB)));
  ASSERT_TRUE(request.TryClaim());
  EXPECT_EQ(pool_.idle_bytes(), 4 * kMiB);
  const Buffer buffer = pool_.Allocate(8 * kMiB);
  EXPECT_EQ(pool_.idle_bytes(), 0);
}

TEST_F(MemoryTest, ARequestThatIsInItsOwnWayIsRefusedForGood) {
  Reservation own(budget_);
  Reservation other(budget_);
  Reservation kept(budget_, Reservation::kLasting);
  ASSERT_TRUE(IsOk(own.Hold(4 * kMiB)));
  ASSERT_TRUE(IsOk(other.Hold(3 * kMiB)));
  EXPECT_TRUE(Fails(own.Settle(kept.Hold(5 * kMiB)), StatusCode::kUnavailable));
  EXPECT_TRUE(Fails(own.Settle(kept.Hold(7 * kMiB)), StatusCode::kResourceExhausted));
}

TEST_F(MemoryTest, BuffersAreAlignedReusedAndYieldToRequests) {
  for (const int64_t bytes : {1L, 40000L, 3 * kMiB}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(pool_.Allocate(bytes).get()) % 64, 0);
    EXPECT_LE(BufferPool::SizeFor(bytes), bytes + bytes / 8 + 63);
  }
  const int64_t idle = pool_.idle_bytes();
  EXPECT_GT(idle, 3 * kMiB);
  const std::byte* first = pool_.Allocate(3 * kMiB).get();
  EXPECT_EQ(pool_.Allocate(3 * kMiB - 5).get(), first);
  EXPECT_EQ(pool_.idle_bytes(), idle);
  Reservation request(budget_);
  ASSERT_TRUE(IsOk(request.Hold(8 * kMiB)));
  EXPECT_LE(pool_.idle_bytes(), 2 * kMiB);
  pool_.Clear();
  EXPECT_EQ(pool_.idle_bytes(), 0);
}

}  // namespace
}  // namespace opmux::test

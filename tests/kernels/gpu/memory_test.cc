// The GPU's allocator and its cache of compiled kernels, on a driver that does nothing.
#include <latch>
#include <thread>

#include "kernels/gpu/allocator.h"
#include "kernels/gpu/module_cache.h"
#include "tests/kernels/gpu/watched_driver.h"
#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace opmux::test {
namespace {

using absl::StatusCode;
using gpu::AddressOf;

constexpr int64_t kMiB = 1 << 20;

class GpuAllocator : public testing::Test {
 protected:
  absl::StatusOr<Buffer> Take(int64_t bytes) {
    Buffer buffer;
    const absl::Status status = allocator_->Allocate({bytes}, {&buffer, 1});
    return status.ok() ? absl::StatusOr<Buffer>(buffer) : status;
  }

  Watch watch_;
  std::shared_ptr<gpu::Allocator> allocator_ =
      std::make_shared<gpu::Allocator>(Watched(nullptr, watch_), 64 * kMiB);
};

TEST_F(GpuAllocator, TakesNothingUntilAskedReusesAndGivesIdleMemoryBack) {
  EXPECT_EQ(watch_.allocated_bytes, 0);
  const Time before = Clock::now();
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(Take(100).ok() && Take(20 * kMiB).ok());
  EXPECT_EQ(watch_[Call::kAllocate], 2);
  EXPECT_EQ(allocator_->used(), 0);
  allocator_->Trim(before);
  EXPECT_EQ(watch_.allocated_bytes, 24 * kMiB);
  const Buffer small = *Take(1);
  allocator_->Trim(Clock::now());
  EXPECT_EQ(watch_.allocated_bytes, 4 * kMiB);
  EXPECT_EQ(allocator_->used(), 256);
}

TEST_F(GpuAllocator, IdleMemoryMakesWayAndTheBudgetHolds) {
  EXPECT_TRUE(Take(100).ok() && Take(40 * kMiB).ok());
  const Buffer all = Take(64 * kMiB).value();
  EXPECT_TRUE(Fails(Take(1), StatusCode::kResourceExhausted, "--gpu_memory_budget"));
  EXPECT_EQ(watch_.allocated_bytes, 64 * kMiB);
}

TEST_F(GpuAllocator, ASmallBufferHoldsNoMoreThanItselfOfThoseItCameWith) {
  std::vector<int64_t> sizes(41, 256 << 10);
  sizes[0] = 4;
  std::vector<Buffer> kept;
  for (int round = 0; round < 200; ++round) {
    std::vector<Buffer> buffers(sizes.size());
    ASSERT_TRUE(IsOk(allocator_->Allocate(sizes, absl::MakeSpan(buffers)))) << round;
    kept.push_back(buffers[0]);
  }
}

TEST_F(GpuAllocator, ACardThatOthersHaveFilledCostsNoBudget) {
  watch_.hook = [](Call) { return absl::ResourceExhaustedError("the card is full"); };
  EXPECT_TRUE(Fails(Take(60 * kMiB), StatusCode::kResourceExhausted, "the card is full"));
  watch_.hook = nullptr;
  EXPECT_TRUE(IsOk(Take(64 * kMiB)));
}

TEST_F(GpuAllocator, RandomBuffersNeverOverlapAndAllComeBack) {
  Rng rng(1);
  std::map<std::pair<void*, int64_t>, std::pair<int64_t, Buffer>> live;  // With their ends.
  for (int round = 0; round < 5000; ++round) {
    std::vector<int64_t> sizes(1 + rng() % 4);
    for (int64_t& bytes : sizes) bytes = static_cast<int64_t>(rng() % (1 << rng() % 21));
    std::vector<Buffer> buffers(sizes.size());
    ASSERT_TRUE(IsOk(allocator_->Allocate(sizes, absl::MakeSpan(buffers))));
    for (size_t i = 0; i < sizes.size(); ++i) {
      ASSERT_EQ(buffers[i] == nullptr, sizes[i] == 0);
      if (sizes[i] == 0) continue;
      const gpu::Address at = AddressOf(buffers[i].get());
      ASSERT_EQ(at.offset % 256, 0);
      const auto next = live.lower_bound({at.base, at.offset + sizes[i]});
      if (next != live.begin() && std::prev(next)->first.first == at.base) {
        ASSERT_LE(std::prev(next)->second.first, at.offset);
      }
      live[{at.base, at.offset}] = {at.offset + sizes[i], buffers[i]};
    }
    while (live.size() > 60) live.erase(std::next(live.begin(), static_cast<int>(rng() % 60)));
  }
  live.clear();
  allocator_->Trim(Time::max());
  EXPECT_EQ(watch_.allocated_bytes, 0);
}

TEST(ModuleCache, CompilesEachSourceOnceAndHoldsUpNoOther) {
  Watch watch;
  std::latch entered(1);
  std::latch release(1);
  watch.on_source = [&](const std::string& source) {
    if (source.find("slow") == std::string::npos) return;
    entered.count_down();
    release.wait();
  };
  const auto driver = Watched(nullptr, watch);
  gpu::ModuleCache cache(*driver);
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] { EXPECT_TRUE(IsOk(cache.Get({.body = "slow"}))); });
  }
  entered.wait();
  EXPECT_TRUE(IsOk(cache.Get({.body = "quick"})));
  release.count_down();
  for (std::jthread& thread : threads) thread.join();
  EXPECT_EQ(watch[Call::kCompile], 2);
}

TEST(ModuleCache, DropsTheLeastRecentlyUsedAndForgetsFailures) {
  Watch watch;
  const auto driver = Watched(nullptr, watch);
  gpu::ModuleCache cache(*driver, 2);
  for (const char* body : {"a", "b", "a", "c", "a", "b"})
    EXPECT_TRUE(IsOk(cache.Get({.body = body})));
  EXPECT_EQ(watch[Call::kCompile], 4);
  watch.hook = [](Call) { return absl::ResourceExhaustedError("no room for code"); };
  EXPECT_FALSE(cache.Get({.body = "d"}).ok());
  watch.hook = nullptr;
  EXPECT_TRUE(IsOk(cache.Get({.body = "d"})));
}

}  // namespace
}  // namespace opmux::test

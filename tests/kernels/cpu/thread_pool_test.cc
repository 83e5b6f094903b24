#include "kernels/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <latch>
#include <thread>

#include "absl/base/config.h"
#include "kernels/cpu/tile_context.h"

namespace opmux::test {
namespace {

using namespace std::chrono_literals;

void ForEachTile(cpu::ThreadPool& pool, int64_t tiles,
                 absl::FunctionRef<void(int64_t, Lane)> body) {
  UtilizationMeter meter(Clock::now());
  cpu::TileContext(&pool, nullptr, meter).ForEachTile(tiles, body);
}

class WithHelpers : public testing::Test {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  void SetUp() override { GTEST_SKIP() << "the pool has no helpers under ThreadSanitizer"; }
#endif
};

TEST(ThreadPool, EachTileRunsOnceHoweverManyCallAtOnce) {
  cpu::ThreadPool pool(3);
  std::vector<std::jthread> callers;
  callers.reserve(8);
  for (int caller = 0; caller < 8; ++caller) {
    callers.emplace_back([&pool, caller] {
      for (int round = 0; round < 3000; ++round) {
        std::vector<int> runs(1 + round % 7);
        std::array<std::atomic<int>, 3> in_lane = {};
        const auto run = [&] {
          ForEachTile(pool, std::ssize(runs), [&](int64_t tile, Lane lane) {
            EXPECT_EQ(++in_lane.at(lane.index), 1);
            if (round % 64 == 0) std::this_thread::sleep_for(150us);
            ++runs[tile];
            --in_lane[lane.index];
          });
        };
        caller % 4 == 0 ? pool.RunInSeat(1min, run) : run();
        ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
      }
    });
  }
}

TEST_F(WithHelpers, EveryHelperWakesFromSleep) {
  cpu::ThreadPool pool(4);
  for (int pause = 0; pause < 3000; pause += 30) {
    std::this_thread::sleep_for(std::chrono::microseconds(pause));
    std::latch all_at_once(pool.threads());
    std::array<std::thread::id, 4> threads;
    ForEachTile(pool, pool.threads(), [&](int64_t tile, Lane) {
      threads[tile] = std::this_thread::get_id();
      all_at_once.count_down();
      while (!all_at_once.try_wait()) std::this_thread::yield();
    });
    std::ranges::sort(threads);
    ASSERT_EQ(std::ranges::adjacent_find(threads), threads.end());
  }
}

TEST_F(WithHelpers, WorkersAndHelpersTogetherNeverExceedTheThreads) {
  cpu::ThreadPool pool(4);
  std::atomic<int> at_work = 0;
  std::atomic<int> most = 0;
  const auto tile = [&](int64_t, Lane) {
    const int now = ++at_work;
    for (int seen = most; now > seen && !most.compare_exchange_weak(seen, now);) continue;
    std::this_thread::sleep_for(50us);
    --at_work;
  };
  {
    std::array<std::jthread, 4> workers;
    for (int i = 0; i < 4; ++i) {
      workers[i] = std::jthread([&, i] {
        for (int round = 0; round < 40; ++round) {
          pool.RunInSeat(1min, [&] { ForEachTile(pool, 30, tile); });
          std::this_thread::sleep_for(i * 700us);
        }
      });
    }
  }
  EXPECT_EQ(most, 4);
}

TEST_F(WithHelpers, AWorkerDoesNotWaitForALongTile) {
  cpu::ThreadPool pool(2);
  std::latch both_in_tiles(2);
  std::latch tiles_may_end(1);
  const std::jthread first([&] {
    pool.RunInSeat(1min, [&] {
      ForEachTile(pool, 2, [&](int64_t, Lane) {
        both_in_tiles.count_down();
        tiles_may_end.wait();
      });
    });
  });
  both_in_tiles.wait();
  pool.RunInSeat(1ms, [&] { tiles_may_end.count_down(); });
  EXPECT_TRUE(tiles_may_end.try_wait());
}

// If either step failed to happen, this would never end.
TEST_F(WithHelpers, AHelperMakesWayForAWorkerInTheMiddleOfAKernelAndComesBack) {
  cpu::ThreadPool pool(2);
  std::atomic<int64_t> helped = 0;
  Cancellation stop;
  std::jthread first([&] {
    pool.RunInSeat(1min, [&] {
      UtilizationMeter meter(Clock::now());
      const auto tile = [&](int64_t, Lane lane) { helped += lane.index; };
      EXPECT_THROW(cpu::TileContext(&pool, &stop, meter).ForEachTile(int64_t{1} << 50, tile),
                   RunContext::Interrupted);
    });
  });
  while (helped == 0) std::this_thread::yield();
  int64_t meanwhile = 0;
  pool.RunInSeat(1min, [&] {
    meanwhile = helped;
    std::this_thread::sleep_for(20ms);
    EXPECT_EQ(helped, meanwhile);
  });
  while (helped == meanwhile) std::this_thread::yield();
  stop.Cancel();
}

}  // namespace
}  // namespace opmux::test

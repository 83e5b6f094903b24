#include "kernels/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <latch>

namespace opmux::test {
namespace {

TEST(ThreadPool, EachLaneRunsOnceHoweverManyCallAtOnce) {
  cpu::ThreadPool pool(3);
  std::vector<std::jthread> callers;
  callers.reserve(8);
  for (int caller = 0; caller < 8; ++caller) {
    callers.emplace_back([&pool] {
      for (int round = 0; round < 3000; ++round) {
        std::vector<int> runs(1 + round % 5);
        pool.Run(static_cast<int>(runs.size()), [&](int lane) {
          if (round % 64 == 0) std::this_thread::sleep_for(std::chrono::microseconds(150));
          ++runs[lane];
        });
        ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
      }
    });
  }
}

TEST(ThreadPool, EveryHelperWakesFromSleep) {
  cpu::ThreadPool pool(4);
  for (int pause = 0; pause < 300; pause += 3) {
    std::this_thread::sleep_for(std::chrono::microseconds(pause));
    std::latch all_at_once(pool.threads());
    std::array<std::thread::id, 4> threads;
    pool.Run(pool.threads(), [&](int lane) {
      threads[lane] = std::this_thread::get_id();
      all_at_once.count_down();
      while (!all_at_once.try_wait()) std::this_thread::yield();
    });
    std::ranges::sort(threads);
    ASSERT_EQ(std::ranges::adjacent_find(threads), threads.end());
  }
}

}  // namespace
}  // namespace opmux::test

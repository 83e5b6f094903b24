#include "kernels/cpu/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <limits>

namespace opmux::cpu {

// std::atomic::wait can neither wake a given number of threads nor spin for a given time.
void ThreadPool::Signal::Raise(int most_woken) {
  ++count_;
  if (sleepers_ > 0) syscall(SYS_futex, &count_, FUTEX_WAKE_PRIVATE, most_woken);
}

void ThreadPool::Signal::WaitWhile(uint32_t count) {
  using std::chrono::microseconds;
  using std::chrono::steady_clock;
  constexpr microseconds kYieldAfter(10);
  constexpr microseconds kSleepAfter(100);  // Waking a virtual core takes about as long.
  const steady_clock::time_point start = steady_clock::now();
  while (count_ == count) {
    if (const auto waited = steady_clock::now() - start; waited < kYieldAfter) {
      __builtin_ia32_pause();
    } else if (waited < kSleepAfter) {
      std::this_thread::yield();
    } else {
      ++sleepers_;
      syscall(SYS_futex, &count_, FUTEX_WAIT_PRIVATE, count, nullptr);
      --sleepers_;
    }
  }
}

bool ThreadPool::Offer::RunLane() {
  int lane = unclaimed;
  do {
    if (lane == 0) return false;
  } while (!unclaimed.compare_exchange_weak(lane, lane - 1));
  (*body)(lane);
  if (--unfinished == 0) finished.Raise(1);
  return true;
}

ThreadPool::ThreadPool(int threads) : offers_(threads + 2) {
  for (int i = 1; i < threads; ++i) helpers_.emplace_back([this] { Help(); });
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  offered_.Raise(std::numeric_limits<int>::max());
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::Run(int lanes, absl::FunctionRef<void(int)> body) {
  const auto offer =
      std::ranges::find_if(offers_, [](Offer& each) { return !each.taken.exchange(true); });
  if (offer == offers_.end()) {
    for (int lane = 0; lane < lanes; ++lane) body(lane);
    return;
  }
  offer->body = &body;
  offer->unfinished = lanes - 1;
  offer->unclaimed = lanes - 1;
  offered_.Raise(lanes - 1);
  body(0);
  while (offer->RunLane()) {
  }
  for (uint32_t seen = offer->finished.count(); offer->unfinished > 0;
       seen = offer->finished.count()) {
    offer->finished.WaitWhile(seen);
  }
  offer->taken = false;
}

void ThreadPool::Help() {
  pthread_setname_np(pthread_self(), "opmux-helper");
  for (uint32_t seen = offered_.count(); !stopping_; seen = offered_.count()) {
    if (!std::ranges::any_of(offers_, &Offer::RunLane)) offered_.WaitWhile(seen);
  }
}

}  // namespace opmux::cpu

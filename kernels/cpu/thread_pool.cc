#include "kernels/cpu/thread_pool.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <pthread.h>

#include <optional>
#include <thread>

#include "absl/base/config.h"
#include "absl/cleanup/cleanup.h"
#include "absl/container/fixed_array.h"

namespace opmux::cpu {
namespace {

// ThreadSanitizer cannot see the synchronisation inside the system's oneTBB.
#ifdef ABSL_HAVE_THREAD_SANITIZER
constexpr bool kHasHelpers = false;
#else
constexpr bool kHasHelpers = true;
#endif

// oneTBB starts a thread only when it has work for it. Under a limit on threads that would fail in
// the middle of a request, so each helper is given a task now, which waits for the others.
void StartHelpers(int helpers) {
  const Time deadline = Clock::now() + std::chrono::seconds(1);
  std::atomic<int> started = 0;
  const auto wait_for_all = [&] {
    while (started < helpers && Clock::now() < deadline) {
      std::this_thread::yield();
    }
  };
  tbb::task_group tasks;
  for (int i = 0; i < helpers; ++i) {
    tasks.run([&] {
      if (tbb::this_task_arena::current_thread_index() > 0) {
        pthread_setname_np(pthread_self(), "opmux-helper");
      }
      ++started;
      wait_for_all();
    });
  }
  wait_for_all();
  tasks.wait();
}

}  // namespace

// The arena has slots for `threads` - 1 helpers, and for as many callers as could each have one.
// More would cost time, since a helper looks for work in a slot that it picks at random.
struct ThreadPool::Arena {
  explicit Arena(int threads)
      : caller_slots(threads / 2), tbb(threads - 1 + caller_slots, caller_slots) {
    if (threads > tbb::info::default_concurrency()) {
      beyond_the_cores.emplace(tbb::global_control::max_allowed_parallelism, threads);
    }
    tbb.execute([threads] { StartHelpers(threads - 1); });
  }

  bool HasSlot() const { return callers < caller_slots; }

  bool TryToTakeSlot() {
    for (int seen = callers; seen < caller_slots;) {
      if (callers.compare_exchange_weak(seen, seen + 1)) return true;
    }
    return false;
  }

  const int caller_slots;
  std::atomic<int> callers = 0;
  std::optional<tbb::global_control> beyond_the_cores;
  tbb::task_arena tbb;
};

// One call of Share, inside the arena.
class ThreadPool::SharedKernel {
 public:
  SharedKernel(ThreadPool& pool, int lanes, LaneBody body)
      : pool_(pool), body_(body), offered_(lanes), vacant_(lanes - 1) {
    for (std::atomic<bool>& offered : offered_) offered.store(false, std::memory_order_relaxed);
  }

  void Run() {
    body_(0, [this] {
      if (vacant_ > 0) OfferLanes();
      return true;
    });
    helpers_.wait();
  }

 private:
  void OfferLanes() {
    int wanted = pool_.threads_ - Taken(pool_.seats_) - unanswered_;
    for (int lane = 1; wanted > 0 && lane < std::ssize(offered_); ++lane) {
      if (offered_[lane].exchange(true)) continue;
      --wanted;
      --vacant_;
      ++unanswered_;
      helpers_.run([this, lane] { Help(lane); });
    }
  }

  void Help(int lane) {
    bool seated = pool_.TryToSeatHelper();
    --unanswered_;
    if (seated) body_(lane, [&] { return seated = !pool_.UnseatHelperIfCrowded(); });
    if (seated) {  // No tile is left, so the lane is not offered again.
      pool_.seats_ -= kHelper;
      return;
    }
    offered_[lane] = false;
    ++vacant_;
  }

  ThreadPool& pool_;
  const LaneBody body_;
  absl::FixedArray<std::atomic<bool>, 64> offered_;  // By lane: it waits for a helper, or has one.
  std::atomic<int> vacant_;                          // Lanes that are not offered.
  std::atomic<int> unanswered_ = 0;                  // Offers that no helper has picked up yet.
  tbb::task_group helpers_;
};

ThreadPool::ThreadPool(int threads)
    : threads_(threads),
      arena_(kHasHelpers && threads > 1 ? std::make_unique<Arena>(threads) : nullptr) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::RunInSeat(Duration longest_wait, absl::FunctionRef<void()> work) {
  const auto crowded = [this](int seats) { return Taken(seats) > threads_ && Helpers(seats) > 0; };
  const absl::Cleanup leave = [this] { seats_ -= kWorker; };
  if (crowded(seats_ += kWorker)) {
    for (const Time end = Clock::now() + longest_wait; crowded(seats_) && Clock::now() < end;) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }
  work();
}

void ThreadPool::Share(int lanes, LaneBody body) {
  if (arena_ == nullptr) return body(0, [] { return true; });
  // oneTBB would make a further caller wait for a slot. Here it works alone until one is free.
  while (!arena_->TryToTakeSlot()) {
    bool interrupted = false;
    body(0, [&] { return !(interrupted = arena_->HasSlot()); });
    if (!interrupted) return;
  }
  const absl::Cleanup leave = [this] { --arena_->callers; };
  // Isolated, so that a caller which waits for its helpers takes no lane of another request.
  arena_->tbb.execute(
      [&] { tbb::this_task_arena::isolate([&] { SharedKernel(*this, lanes, body).Run(); }); });
}

bool ThreadPool::TryToSeatHelper() {
  for (int seats = seats_; Taken(seats) < threads_;) {
    if (seats_.compare_exchange_weak(seats, seats + kHelper)) return true;
  }
  return false;
}

bool ThreadPool::UnseatHelperIfCrowded() {
  for (int seats = seats_; Taken(seats) > threads_;) {
    if (seats_.compare_exchange_weak(seats, seats - kHelper)) return true;
  }
  return false;
}

}  // namespace opmux::cpu

#include "kernels/cpu/thread_pool.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <sched.h>

#include <optional>
#include <thread>

#include "absl/base/config.h"
#include "absl/cleanup/cleanup.h"
#include "absl/container/fixed_array.h"
#include "hwy/cache_control.h"
#include "kernels/cpu/helper_threads.h"

namespace opmux::cpu {
namespace {

// ThreadSanitizer cannot see the synchronisation inside the system's oneTBB.
#ifdef ABSL_HAVE_THREAD_SANITIZER
constexpr bool kHasHelpers = false;
#else
constexpr bool kHasHelpers = true;
#endif

// After a moment it lets other threads have the core, since one of them may be what it waits for.
template <class Done>
bool SpinUntil(Duration longest, Done done) {
  constexpr Duration kMoment = std::chrono::microseconds(10);
  if (done()) return true;
  const Time start = Clock::now();
  for (Duration waited = {}; waited < longest; waited = Clock::now() - start) {
    waited < kMoment ? hwy::Pause() : std::this_thread::yield();
    if (done()) return true;
  }
  return false;
}

}  // namespace

// Where a caller of Share puts up its kernel for helpers.
struct alignas(64) ThreadPool::Notice {
  // `state` has these flags, and below them the number of helpers that may look at the rest.
  static constexpr uint32_t kOwned = 1 << 30;
  static constexpr uint32_t kOpen = 1 << 29;

  bool TryToJoin() {
    for (uint32_t seen = state; (seen & kOpen) != 0 && vacant > 0;) {
      if (state.compare_exchange_weak(seen, seen + 1)) return true;
    }
    return false;
  }

  void Leave() {
    if (--state == kOwned) state.notify_one();
  }

  // Returns when the last helper has left.
  void Close() {
    constexpr Duration kLongestSpin = std::chrono::milliseconds(1);
    state &= ~kOpen;
    if (!SpinUntil(kLongestSpin, [this] { return state == kOwned; })) {
      for (uint32_t seen = state; seen != kOwned; seen = state) state.wait(seen);
    }
    state = 0;
  }

  std::atomic<uint32_t> state = 0;
  std::atomic<int> vacant = 0;          // Lanes that have no helper.
  absl::Span<std::atomic<bool>> taken;  // By lane.
  const LaneBody* body = nullptr;
  int core = 0;  // Its caller's.
};

// oneTBB's threads run Help, and no caller enters the arena.
struct ThreadPool::Arena {
  explicit Arena(int threads) : tbb(threads, /*reserved_for_masters=*/1), notices(threads + 1) {
    if (threads > tbb::info::default_concurrency()) {
      beyond_the_cores.emplace(tbb::global_control::max_allowed_parallelism, threads);
    }
    tbb.execute([&] { helpers.Start(threads - 1); });
  }

  std::optional<tbb::global_control> beyond_the_cores;
  tbb::task_arena tbb;
  absl::FixedArray<Notice, 0> notices;
  HelperThreads helpers;
  alignas(64) std::atomic<int> called = 0;  // Runs of Help that will look at the notices.
  std::atomic<int> unfinished = 0;          // Those, and the ones that are ending.
};

ThreadPool::ThreadPool(int threads)
    : threads_(threads),
      arena_(kHasHelpers && threads > 1 ? std::make_unique<Arena>(threads) : nullptr) {}

ThreadPool::~ThreadPool() {
  while (arena_ != nullptr && arena_->unfinished > 0) std::this_thread::yield();
}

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
  absl::FixedArray<std::atomic<bool>, 64> taken(lanes);
  for (std::atomic<bool>& each : taken) each.store(false, std::memory_order_relaxed);
  Notice* notice = nullptr;
  // While there are more callers than notices, it works alone.
  body(0, [&] {
    if (notice == nullptr) notice = PutUp(absl::MakeSpan(taken), body);
    if (notice == nullptr || notice->vacant == 0 || Taken(seats_) >= threads_) return true;
    CallHelpers(notice->vacant);
    if (arena_->called > Helpers(seats_)) arena_->helpers.NoteAbsence();
    return true;
  });
  if (notice != nullptr) notice->Close();
}

ThreadPool::Notice* ThreadPool::PutUp(absl::Span<std::atomic<bool>> taken, const LaneBody& body) {
  for (Notice& notice : arena_->notices) {
    if (uint32_t free = 0; !notice.state.compare_exchange_strong(free, Notice::kOwned)) continue;
    notice.taken = taken;
    notice.body = &body;
    notice.core = sched_getcpu();
    notice.vacant.store(static_cast<int>(taken.size()) - 1, std::memory_order_relaxed);
    notice.state = Notice::kOwned | Notice::kOpen;
    return &notice;
  }
  return nullptr;
}

void ThreadPool::CallHelpers(int lanes) {
  for (int called = arena_->called; called < threads_ - 1;) {
    const int seats = seats_;
    if (called - Helpers(seats) >= std::min(lanes, threads_ - Taken(seats))) return;
    if (!arena_->called.compare_exchange_weak(called, called + 1)) continue;
    ++called;
    ++arena_->unfinished;
    try {
      arena_->tbb.enqueue([this] { Help(); });
    } catch (const std::bad_alloc&) {
      --arena_->called;
      --arena_->unfinished;
      return;
    }
  }
}

// It stays for a moment after each kernel, so that it is at hand for a plan's next step.
void ThreadPool::Help() {
  constexpr Duration kLingering = std::chrono::microseconds(100);
  while (true) {
    Notice* joined = nullptr;
    SpinUntil(kLingering, [&] {
      if (Taken(seats_) >= threads_) return true;
      auto* found = std::ranges::find_if(arena_->notices, &Notice::TryToJoin);
      if (found != arena_->notices.end()) joined = found;
      return joined != nullptr;
    });
    if (joined != nullptr) {
      arena_->helpers.NoteArrival(joined->core);
      HelpWith(*joined);
      joined->Leave();
      continue;
    }
    --arena_->called;
    // A caller may have counted on it just before that.
    for (const Notice& notice : arena_->notices) {
      if ((notice.state & Notice::kOpen) != 0) CallHelpers(notice.vacant);
    }
    --arena_->unfinished;
    return;
  }
}

void ThreadPool::HelpWith(Notice& notice) {
  if (!TryToSeatHelper()) return;
  bool seated = true;
  int lane = 1;
  while (lane < std::ssize(notice.taken) && notice.taken[lane].exchange(true)) ++lane;
  if (lane < std::ssize(notice.taken)) {
    --notice.vacant;
    (*notice.body)(lane, [&] { return seated = !UnseatHelperIfCrowded(); });
  }
  if (seated) {  // No tile is left, so the lane stays taken.
    seats_ -= kHelper;
    return;
  }
  notice.taken[lane] = false;
  ++notice.vacant;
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

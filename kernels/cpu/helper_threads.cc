#include "kernels/cpu/helper_threads.h"

#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <thread>

namespace opmux::cpu {

// Each is given a task that waits for the others.
void HelperThreads::Start(int count) {
  const Time deadline = Clock::now() + std::chrono::seconds(1);
  std::atomic<int> started = 0;
  const auto wait_for_all = [&] {
    while (started < count && Clock::now() < deadline) std::this_thread::yield();
  };
  ids_.resize(count);
  tbb::task_group tasks;
  for (pid_t& id : ids_) {
    tasks.run([&] {
      if (tbb::this_task_arena::current_thread_index() > 0) {
        pthread_setname_np(pthread_self(), "opmux-helper");
        id = gettid();
      }
      ++started;
      wait_for_all();
    });
  }
  wait_for_all();
  tasks.wait();
  std::erase(ids_, 0);
}

void HelperThreads::NoteAbsence() {
  constexpr Duration kUsualWakeUp = std::chrono::microseconds(50);
  const Time now = Clock::now();
  const Time overdue = overdue_;
  if (overdue == Time::max()) overdue_ = now + kUsualWakeUp;
  if (now > overdue) MoveOffThisCore(now);
}

void HelperThreads::NoteArrival(int core_of_caller) {
  if (overdue_.load() != Time::max()) overdue_ = Time::max();
  if (sched_getcpu() == core_of_caller) MoveOffThisCore(Clock::now());
}

// Taking the core out of a thread's affinity moves it at once, and putting it back does not.
void HelperThreads::MoveOffThisCore(Time now) {
  constexpr Duration kBetweenMoves = std::chrono::milliseconds(2);
  const int core = sched_getcpu();
  Time next = next_move_;
  if (core < 0 || now < next || !next_move_.compare_exchange_strong(next, Time::max())) return;
  for (const pid_t id : ids_) {
    cpu_set_t allowed;
    if (tgkill(getpid(), id, 0) != 0 || sched_getaffinity(id, sizeof allowed, &allowed) != 0)
      continue;
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (sched_setaffinity(id, sizeof others, &others) == 0)
      sched_setaffinity(id, sizeof allowed, &allowed);
  }
  next_move_ = Clock::now() + kBetweenMoves;
}

}  // namespace opmux::cpu

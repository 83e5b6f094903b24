// oneTBB's threads, as the system sees them. Thread-safe.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <vector>

#include "kernels/core/cancellation.h"

namespace opmux::cpu {

class HelperThreads {
 public:
  // Inside the arena. oneTBB starts a thread only when it has work for it. Under a limit on threads
  // that would fail in the middle of a request, so they are all started now.
  void Start(int count);

  // Linux may wake a helper on the core of the thread that called it, and leave it there for
  // hundreds of milliseconds while another core is idle. So a caller says each time that it misses
  // a helper, and a helper says where it finds its caller. Helpers that share that core are moved.
  void NoteAbsence();
  void NoteArrival(int core_of_caller);

 private:
  void MoveOffThisCore(Time now);

  std::vector<pid_t> ids_;
  alignas(64) std::atomic<Time> overdue_ = Time::max();
  std::atomic<Time> next_move_ = Time();  // Time::max() during a move.
};

}  // namespace opmux::cpu

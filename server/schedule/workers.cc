#include "server/schedule/workers.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <system_error>

#include "kernels/core/yield_point.h"

namespace opmux {

Workers::Workers(Scheduler& scheduler, Handler& handler, const Devices& devices, int cpu_threads)
    : scheduler_(scheduler), handler_(handler), cpu_(*devices.cpu) {
  // While all others are busy, one spare worker plans requests and runs urgent ones, and a second
  // watches the batchers' deadlines.
  for (int i = 0; i < cpu_threads + 2; ++i) threads_.emplace_back([this] { Work(nullptr); });
  for (Accelerator* gpu : devices.gpus) {
    for (int i = 0; i < gpu->threads(); ++i) threads_.emplace_back([this, gpu] { Work(gpu); });
  }
}

Workers::~Workers() { scheduler_.Stop(); }

void Workers::Work(Accelerator* gpu) {
  pthread_setname_np(pthread_self(), gpu == nullptr ? "opmux-worker" : "opmux-gpu");
  prctl(PR_SET_TIMERSLACK, 1000);  // The default of 50 us is half a window.
  std::optional<Assignment> assignment;
  while ((assignment = scheduler_.Next(gpu, assignment))) {
    CarryOut(*assignment);
    assignment->tasks.clear();  // This may free memory, so it comes before the scheduler's lock.
  }
}

void Workers::CarryOut(const Assignment& assignment) {
  using enum Assignment::Kind;
  constexpr Duration kLongestUsualTile = std::chrono::milliseconds(50);
  const auto run = [&] {
    for (const Task& task : assignment.tasks) handler_.Run(task);
  };
  const auto yield = [&](const Cancellation& cancellation) {
    return Yield(assignment.rank, cancellation);
  };
  switch (assignment.kind) {
    case kPlan:
      return handler_.PlanAndSchedule(assignment.tasks[0].tickets[0]);
    case kRun:
      if (assignment.gpu != nullptr) return run();
      return cpu_.RunAsWorker(assignment.urgent ? Duration::zero() : kLongestUsualTile, [&] {
        const YieldPoint point(yield);
        run();
      });
    case kRunCheap:
      return run();
    case kTidy:
    case kRest:
      if (assignment.gpu == nullptr) return handler_.Tidy(assignment.kind == kRest);
      return assignment.gpu->Trim(Clock::now() - Scheduler::kRestAfter);
  }
}

// A paused task keeps its thread, so another one takes that one's place meanwhile.
bool Workers::Yield(Rank task, const Cancellation& cancellation) {
  if (!scheduler_.Pause(task)) return false;
  std::unique_lock lock(mutex_);
  try {
    if (unused_substitutes_-- <= 0) {
      threads_.emplace_back([this] { Work(nullptr); });
      ++unused_substitutes_;
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the others carry on.
  }
  lock.unlock();
  scheduler_.AwaitTurn(task, cancellation);
  lock.lock();
  ++unused_substitutes_;
  return true;
}

}  // namespace opmux

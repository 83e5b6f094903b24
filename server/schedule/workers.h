// The threads that carry out what the scheduler assigns.
#pragma once

#include <mutex>
#include <thread>
#include <vector>

#include "server/schedule/scheduler.h"

namespace opmux {

class Workers {
 public:
  // Called on the workers' threads, with no lock held.
  class Handler {
   public:
    virtual ~Handler() = default;
    virtual void PlanAndSchedule(const std::shared_ptr<Ticket>& ticket) = 0;
    virtual void Run(const Task& task) = 0;  // Its memory has been claimed.
    virtual void Tidy(bool idle) = 0;        // Called every few seconds.
  };

  // All that the arguments refer to outlives the workers.
  Workers(Scheduler& scheduler, Handler& handler, const Devices& devices, int cpu_threads);

  // Stops the scheduler, and waits for the threads.
  ~Workers();

 private:
  void Work(Accelerator* gpu);
  void CarryOut(const Assignment& assignment);
  bool Yield(Rank task, const Cancellation& cancellation);

  Scheduler& scheduler_;
  Handler& handler_;
  HostDevice& cpu_;

  std::mutex mutex_;            // Guards the rest.
  int unused_substitutes_ = 0;  // Threads that were added for a pause which is over.
  std::vector<std::jthread> threads_;
};

}  // namespace opmux

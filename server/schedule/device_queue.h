// The work of one device: the group that its batcher is gathering, the tasks that wait, and those
// that run. It decides which task comes next. Not thread-safe; it takes the time as an argument.
#pragma once

#include "server/schedule/fair_queue.h"
#include "server/schedule/gathering.h"
#include "server/schedule/running_tasks.h"

namespace opmux {

class DeviceQueue {
 public:
  // `gpu` is null for the CPU.
  DeviceQueue(Accelerator* gpu, int threads, const BatcherOptions& batching)
      : gathering(batching), running(threads), gpu_(gpu), batching_(batching), batcher_(batching) {}

  Accelerator* gpu() const { return gpu_; }
  int64_t requests() const {
    return std::ssize(group_.tickets) + gathering.size() + waiting.requests();
  }

  // Batching. A group must never wait for memory, so each member has claimed its own.
  bool HasGroup() const { return !group_.tickets.empty(); }
  bool GroupHasRoomFor(const Ticket& ticket) const { return batcher_.HasRoomFor(ticket.work->ops); }
  void AddToGroup(std::shared_ptr<Ticket> ticket, bool overlaps);
  const Batcher& batcher() const { return batcher_; }
  Task CloseGroup();

  // The next task in turn whose memory can be claimed, if a thread is free for it and no paused
  // task comes first.
  std::optional<Task> TakeRunnable(Time now);

  // Takes a waiting task whose memory has been claimed, with all that should run along with it.
  Task Take(const Task& task, Time now);

  // The first urgent task whose memory can be claimed, even if all threads are busy.
  std::optional<Task> TakeUrgent(Time now);

  // Whether the first task of some line is urgent.
  bool HasUrgent(Time now) const;

  // Resumes a paused task, unless none is due or a waiting one should run first.
  bool ResumeNext(Time now);

  // Whether the first task in turn may be waiting for memory. Any thread may call it.
  bool short_of_memory() const { return short_of_memory_; }

  Gathering gathering;
  FairQueue waiting;
  RunningTasks running;

 private:
  using Rule = bool (RunningTasks::*)(const Task&, Time) const;

  bool GoesFirst(const Task& task, Rule rule, Time now) const;
  int64_t MostRows(const StackCost& kind) const;
  const Task* FindOvertaking(Time now) const;
  bool GpuHasRoomFor(double bytes) const;
  void JoinWaitingGroups(Task& task, Time now);
  void JoinWaitingCalls(Task& stack, Time now);

  Accelerator* const gpu_;
  const BatcherOptions batching_;
  Batcher batcher_;
  Task group_;
  std::atomic<bool> short_of_memory_ = false;
};

}  // namespace opmux

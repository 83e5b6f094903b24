#include "server/schedule/device_queue.h"

namespace opmux {
namespace {

// How far into the queue it looks for a call that could join a stack.
constexpr int kMostLookedAt = 256;

bool AreAlike(const Task& stack, const Task& other) {
  return other.kind() == stack.kind() && other.priority == stack.priority &&
         other.tickets[0]->work->stackable->scalars == stack.tickets[0]->work->stackable->scalars;
}

}  // namespace

void DeviceQueue::AddToGroup(std::shared_ptr<Ticket> ticket, bool overlaps) {
  const Ticket::Work& work = *ticket->work;
  batcher_.Add(work.ready, {work.ops, work.seconds, work.flush, overlaps});
  group_.gpu_bytes += work.gpu_bytes;
  group_.tickets.push_back(std::move(ticket));
}

Task DeviceQueue::CloseGroup() {
  Task task = std::exchange(group_, {});
  task.group_size = batcher_.Close();
  return task;
}

// It leaves a quarter spare: what is in use may not be these tasks' to free, and the allocator
// rounds up.
bool DeviceQueue::GpuHasRoomFor(double bytes) const {
  return bytes + running.gpu_bytes() + static_cast<double>(gpu_->memory_used()) <=
         0.75 * static_cast<double>(gpu_->memory_limit());
}

std::optional<Task> DeviceQueue::TakeRunnable(Time now) {
  if (!running.HasFreeThread()) return std::nullopt;
  if (running.paused() > 0) {
    const Task* found = FindOvertaking(now);
    return found == nullptr ? std::nullopt : std::optional(Take(*found, now));
  }
  // Set before trying, so that no release of memory goes unnoticed.
  short_of_memory_ = !waiting.empty();
  const auto fits_gpu = [&](const Task& task) {
    return gpu_ == nullptr || running.empty() || GpuHasRoomFor(task.gpu_bytes);
  };
  if (waiting.empty() || !fits_gpu(waiting.front())) return std::nullopt;
  const Task* first = &waiting.front();
  const Task* found = waiting.Find([&](const Task& task) {
    // While running work may yet free what the first task needs, no other takes memory before it.
    // When none runs, unsent replies hold the memory, and their clients must not stall everyone.
    Reservation& memory = task.tickets[0]->memory;
    const bool may_claim = &task == first || running.empty();
    return fits_gpu(task) && (may_claim ? memory.TryClaim() : memory.claimed());
  });
  if (found == nullptr) return std::nullopt;
  short_of_memory_ = found != first;
  return Take(*found, now);
}

Task DeviceQueue::Take(const Task& task, Time now) {
  Task taken = waiting.Take(task, now);
  if (taken.stack) {
    JoinWaitingCalls(taken, now);
  } else if (gpu_ != nullptr) {
    JoinWaitingGroups(taken, now);
  }
  return taken;
}

int64_t DeviceQueue::MostRows(const StackCost& kind) const {
  const int64_t cap = std::min(batching_.max_rows, kind.allowed());
  return batching_.adaptive ? std::min(cap, kind.WorthwhileRows()) : cap;
}

// Calls join in their turns. One of a lower priority would only delay the others, and so would one
// that could make the stack miss a deadline. A stack that fails takes at most as long as its
// calls would alone, and then those run alone.
void DeviceQueue::JoinWaitingCalls(Task& stack, Time now) {
  const Ticket::Stackable& first = *stack.tickets[0]->work->stackable;
  stack.group_size = stack.tickets[0]->work->ops;
  if (waiting.empty()) return;
  const int64_t most = MostRows(*first.kind);
  int64_t rows = first.rows;
  Time deadline = first.deadline;
  const auto joins = [&](const Task& task) {
    if (!AreAlike(stack, task)) return false;
    const Ticket::Stackable& call = *task.tickets[0]->work->stackable;
    if (rows + call.rows > most) {
      const bool full = most == std::min(batching_.max_rows, first.kind->allowed());
      stack.stack = full ? metrics::Flush::kFull : metrics::Flush::kCost;
      return false;
    }
    const Time due = std::min(deadline, call.deadline);
    return (due == Time::max() || ToSeconds(due - now) > 2 * (stack.seconds + task.seconds)) &&
           (gpu_ == nullptr || GpuHasRoomFor(stack.gpu_bytes + task.gpu_bytes)) &&
           (short_of_memory_ ? task.tickets[0]->memory.claimed()
                             : task.tickets[0]->memory.TryClaim());
  };
  while (const Task* next = waiting.FindAmongFirst(kMostLookedAt, joins)) {
    Task call = waiting.Take(*next, now);
    const Ticket::Work& work = *call.tickets[0]->work;
    rows += work.stackable->rows;
    deadline = std::min(deadline, work.stackable->deadline);
    stack.group_size += work.ops;
    stack.seconds += call.seconds;
    stack.gpu_bytes += call.gpu_bytes;
    stack.tickets.push_back(std::move(call.tickets[0]));
  }
}

// A GPU's round trip is often longer than the window, and costs the same however much it carries.
void DeviceQueue::JoinWaitingGroups(Task& task, Time now) {
  while (task.group_size > 0 && !waiting.empty()) {
    const Task& next = waiting.front();
    if (next.group_size == 0 || task.group_size + next.group_size > batching_.max_size ||
        !GpuHasRoomFor(task.gpu_bytes + next.gpu_bytes)) {
      return;
    }
    task.group_size += next.group_size;
    task.gpu_bytes += next.gpu_bytes;
    std::ranges::move(waiting.Take(next, now).tickets, std::back_inserter(task.tickets));
  }
}

// A call counts as long as the stack that it would start. Otherwise, in a crowd, each stack would
// pause for the next, which is no shorter.
bool DeviceQueue::GoesFirst(const Task& task, Rule rule, Time now) const {
  if (!(running.*rule)(task, now)) return false;
  if (!task.stack) return true;
  Task whole = task;
  int64_t room = MostRows(*task.kind()) - task.tickets[0]->work->stackable->rows;
  waiting.FindAmongFirst(kMostLookedAt, [&](const Task& other) {
    if (&other == &task || !AreAlike(task, other)) return false;
    room -= other.tickets[0]->work->stackable->rows;
    if (room >= 0) whole.seconds += other.seconds;
    return room <= 0;
  });
  return (running.*rule)(whole, now);
}

std::optional<Task> DeviceQueue::TakeUrgent(Time now) {
  if (running.empty()) return std::nullopt;
  const Task* found = waiting.FindFirstOfLine([&](const Task& task) {
    return GoesFirst(task, &RunningTasks::IsUrgent, now) && task.tickets[0]->memory.TryClaim();
  });
  return found == nullptr ? std::nullopt : std::optional(Take(*found, now));
}

bool DeviceQueue::HasUrgent(Time now) const {
  return waiting.FindFirstOfLine([&](const Task& task) {
    return GoesFirst(task, &RunningTasks::IsUrgent, now);
  }) != nullptr;
}

const Task* DeviceQueue::FindOvertaking(Time now) const {
  return waiting.FindFirstOfLine([&](const Task& task) {
    return GoesFirst(task, &RunningTasks::Overtakes, now) && task.tickets[0]->memory.TryClaim();
  });
}

bool DeviceQueue::ResumeNext(Time now) {
  if (running.paused() == 0) return false;
  return (!running.HasFreeThread() || FindOvertaking(now) == nullptr) && running.ResumeNext(now);
}

}  // namespace opmux

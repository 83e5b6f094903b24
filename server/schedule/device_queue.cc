#include "server/schedule/device_queue.h"

namespace opmux {
namespace {

// The most that a client which has nothing running may run beside the others without a turn.
constexpr double kBriefSeconds = 10e-3;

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
  for (const Running& each : running_) bytes += each.gpu_bytes;
  return bytes + static_cast<double>(gpu_->memory_used()) <=
         0.75 * static_cast<double>(gpu_->memory_limit());
}

std::optional<Task> DeviceQueue::TakeRunnable(Time now) {
  if (running() >= threads_) return std::nullopt;
  // Set before trying, so that no release of memory goes unnoticed.
  short_of_memory_ = !waiting.empty();
  const auto fits_gpu = [&](const Task& task) {
    return gpu_ == nullptr || running_.empty() || GpuHasRoomFor(task.gpu_bytes);
  };
  if (waiting.empty() || !fits_gpu(waiting.front())) return std::nullopt;
  const Task* first = &waiting.front();
  const Task* found = waiting.Find([&](const Task& task) {
    // While running work may yet free what the first task needs, no other takes memory before it.
    // When none runs, unsent replies hold the memory, and their clients must not stall everyone.
    Reservation& memory = task.tickets[0]->memory;
    const bool may_claim = &task == first || running_.empty();
    return fits_gpu(task) && (may_claim ? memory.TryClaim() : memory.claimed());
  });
  if (found == nullptr) return std::nullopt;
  short_of_memory_ = found != first;
  Task task = waiting.Take(*found, now);
  if (gpu_ != nullptr) JoinWaitingGroups(task, now);
  return task;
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

std::optional<Task> DeviceQueue::TakeUrgent(Time now) {
  if (running_.empty()) return std::nullopt;
  const Task* found = waiting.FindFirstOfLine(
      [this](const Task& task) { return IsUrgent(task) && task.tickets[0]->memory.TryClaim(); });
  return found == nullptr ? std::nullopt : std::optional(waiting.Take(*found, now));
}

bool DeviceQueue::IsUrgent(const Task& task) const {
  if (running_.empty()) return false;
  const int lowest = std::ranges::min(running_, {}, &Running::priority).priority;
  const bool owed = task.priority == lowest && task.seconds < kBriefSeconds &&
                    std::ranges::count(running_, task.client, &Running::client) == 0;
  return task.priority > lowest || owed;
}

void DeviceQueue::Started(const Task& task) {
  running_.push_back({task.rank, task.client, task.priority, task.gpu_bytes});
}

void DeviceQueue::Ended(Rank rank) {
  running_.erase(std::ranges::find(running_, rank, &Running::rank));
}

}  // namespace opmux

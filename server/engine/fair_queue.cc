#include "server/engine/fair_queue.h"

namespace opmux {

void FairQueue::Enter(Lane& lane) {
  const Task& first = lane.tasks.begin()->second;
  lane.turn = first.rank;
  if (lane.served != Time::min()) {
    const Rank afresh = Rank::Of(lane.served, first.priority, first.seconds, first.rank.sequence);
    lane.turn = std::max(lane.turn, afresh);
  }
  turns_.emplace(lane.turn, &lane);
}

void FairQueue::Push(Task task) {
  Lane& lane = lanes_[{task.client, task.priority}];
  if (!lane.tasks.empty()) turns_.erase(lane.turn);
  jobs_ += std::ssize(task.jobs);
  const Rank rank = task.rank;
  lane.tasks.emplace(rank, std::move(task));
  Enter(lane);
}

const Task* FairQueue::Find(absl::FunctionRef<bool(const Task&)> wanted) const {
  for (const auto& [turn, lane] : turns_) {
    for (const auto& [rank, task] : lane->tasks) {
      if (wanted(task)) return &task;
    }
  }
  return nullptr;
}

const Task* FairQueue::FindFirstOfLane(absl::FunctionRef<bool(const Task&)> wanted) const {
  for (const auto& [turn, lane] : turns_) {
    if (const Task& task = lane->tasks.begin()->second; wanted(task)) return &task;
  }
  return nullptr;
}

void FairQueue::ForEachLastOfLane(absl::FunctionRef<void(const Task&)> visit) const {
  for (const auto& [turn, lane] : turns_) visit(lane->tasks.rbegin()->second);
}

Task FairQueue::Take(const Task& task, Time now) {
  lanes_.at({task.client, task.priority}).served = now;
  return Remove(task.client, task.priority, task.rank);
}

Task FairQueue::Remove(const metrics::Client* client, int priority, Rank rank) {
  const auto lane = lanes_.find({client, priority});
  turns_.erase(lane->second.turn);
  Task task = std::move(lane->second.tasks.extract(rank).mapped());
  jobs_ -= std::ssize(task.jobs);
  if (lane->second.tasks.empty()) {
    lanes_.erase(lane);
  } else {
    Enter(lane->second);
  }
  return task;
}

}  // namespace opmux

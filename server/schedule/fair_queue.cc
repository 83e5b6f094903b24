#include "server/schedule/fair_queue.h"

namespace opmux {

void FairQueue::Enter(Line& line) {
  const Task& first = line.tasks.begin()->second;
  line.turn = first.rank;
  if (line.served != Time::min()) {
    const Rank afresh = Rank::Of(line.served, first.priority, first.seconds, first.rank.sequence);
    line.turn = std::max(line.turn, afresh);
  }
  turns_.emplace(line.turn, &line);
}

void FairQueue::Push(Task task) {
  Line& line = lines_[{task.client, task.priority}];
  if (!line.tasks.empty()) turns_.erase(line.turn);
  requests_ += std::ssize(task.tickets);
  const Rank rank = task.rank;
  line.tasks.emplace(rank, std::move(task));
  Enter(line);
}

const Task* FairQueue::Find(absl::FunctionRef<bool(const Task&)> wanted) const {
  for (const auto& [turn, line] : turns_) {
    for (const auto& [rank, task] : line->tasks) {
      if (wanted(task)) return &task;
    }
  }
  return nullptr;
}

const Task* FairQueue::FindAmongFirst(int count,
                                      absl::FunctionRef<bool(const Task&)> wanted) const {
  constexpr int kMostOfOneLine = 16;
  for (const auto& [turn, line] : turns_) {
    for (int seen = 0; const auto& [rank, task] : line->tasks) {
      if (seen++ == kMostOfOneLine) break;
      if (count-- == 0) return nullptr;
      if (wanted(task)) return &task;
    }
  }
  return nullptr;
}

const Task* FairQueue::FindFirstOfLine(absl::FunctionRef<bool(const Task&)> wanted) const {
  for (const auto& [turn, line] : turns_) {
    if (const Task& task = line->tasks.begin()->second; wanted(task)) return &task;
  }
  return nullptr;
}

void FairQueue::ForEachLastOfLine(absl::FunctionRef<void(const Task&)> visit) const {
  for (const auto& [turn, line] : turns_) visit(line->tasks.rbegin()->second);
}

Task FairQueue::Take(const Task& task, Time now) {
  lines_.at({task.client, task.priority}).served = now;
  return Remove(task.client, task.priority, task.rank);
}

Task FairQueue::Remove(const metrics::Client* client, int priority, Rank rank) {
  const auto line = lines_.find({client, priority});
  turns_.erase(line->second.turn);
  Task task = std::move(line->second.tasks.extract(rank).mapped());
  requests_ -= std::ssize(task.tickets);
  if (line->second.tasks.empty()) {
    lines_.erase(line);
  } else {
    Enter(line->second);
  }
  return task;
}

}  // namespace opmux

// The tasks that wait for one device, or to be planned. Not thread-safe; it takes the time as an
// argument.
//
// Each client has a line for each priority. Only a line's first task competes, and as if it had
// arrived when that line was last served. So clients take turns, however much each has queued.
#pragma once

#include <map>

#include "server/schedule/task.h"

namespace opmux {

class FairQueue {
 public:
  bool empty() const { return turns_.empty(); }
  int64_t requests() const { return requests_; }
  const Task& front() const { return turns_.begin()->second->tasks.begin()->second; }

  const Rank& next_turn() const { return turns_.begin()->first; }

  // Whether a task of that rank would come before all that are queued.
  bool WouldBeFirst(const Rank& rank) const { return empty() || rank < next_turn(); }

  void Push(Task task);

  // The first task that `wanted` accepts, going through the lines in turn; or null.
  const Task* Find(absl::FunctionRef<bool(const Task&)> wanted) const;

  // As Find, but it gives up after that many tasks, and leaves a long line for the next.
  const Task* FindAmongFirst(int count, absl::FunctionRef<bool(const Task&)> wanted) const;

  // As Find, but it looks only at the first task of each line.
  const Task* FindFirstOfLine(absl::FunctionRef<bool(const Task&)> wanted) const;

  void ForEachLastOfLine(absl::FunctionRef<void(const Task&)> visit) const;

  // Removes a task in order to run it, which uses up its client's turn.
  Task Take(const Task& task, Time now);

  // Removes a task without using up its client's turn.
  Task Remove(const metrics::Client* client, int priority, Rank rank);

 private:
  struct Line {
    std::map<Rank, Task> tasks;
    Time served = Time::min();
    Rank turn;
  };

  void Enter(Line& line);

  std::map<std::pair<const metrics::Client*, int>, Line> lines_;  // None is empty.
  std::map<Rank, Line*> turns_;
  int64_t requests_ = 0;
};

}  // namespace opmux

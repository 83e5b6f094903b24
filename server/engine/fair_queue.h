// The tasks that wait for one device, or to be planned. Each client has a lane for each priority,
// and only a lane's first task competes, as if it had arrived when the lane was last served. So
// clients take turns, however much each has queued. Not thread-safe; it takes the time as an
// argument.
#pragma once

#include <map>

#include "server/engine/job.h"

namespace opmux {

// One job, or a batcher's group.
struct Task {
  absl::InlinedVector<std::shared_ptr<Job>, 1> jobs;
  int group_size = 0;                       // In ops; 0 if it bypassed the batcher.
  double gpu_bytes = 0;                     // The most that it takes on the GPU that runs it.
  const metrics::Client* client = nullptr;  // Null for a group.
  int priority = 0;
  double seconds = 0;  // Predicted.
  Rank rank;
};

class FairQueue {
 public:
  bool empty() const { return turns_.empty(); }
  int64_t jobs() const { return jobs_; }
  const Task& front() const { return turns_.begin()->second->tasks.begin()->second; }

  const Rank& next_turn() const { return turns_.begin()->first; }

  // Whether a task of that rank would come first.
  bool Yields(const Rank& rank) const { return empty() || rank < next_turn(); }

  void Push(Task task);

  // The first that `wanted` accepts, going through the lanes in turn; or through their first tasks.
  const Task* Find(absl::FunctionRef<bool(const Task&)> wanted) const;
  const Task* FindFirstOfLane(absl::FunctionRef<bool(const Task&)> wanted) const;

  void ForEachLastOfLane(absl::FunctionRef<void(const Task&)> visit) const;

  // To run it, which sends its lane to the back.
  Task Take(const Task& task, Time now);

  // Without that.
  Task Remove(const metrics::Client* client, int priority, Rank rank);

 private:
  struct Lane {
    std::map<Rank, Task> tasks;
    Time served = Time::min();
    Rank turn;
  };

  void Enter(Lane& lane);

  std::map<std::pair<const metrics::Client*, int>, Lane> lanes_;  // None is empty.
  std::map<Rank, Lane*> turns_;
  int64_t jobs_ = 0;
};

}  // namespace opmux

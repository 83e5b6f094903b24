// The tasks that a device has started, and which of them must pause for others. A task is active or
// paused, and a paused one keeps its memory. Not thread-safe; it takes the time as an argument.
//
// An urgent task starts on a spare thread. If it turns out to be long, the least deserving of the
// active tasks pauses. So `threads` long tasks run, and the spare thread is free for the next.
#pragma once

#include <vector>

#include "server/schedule/task.h"

namespace opmux {

class RunningTasks {
 public:
  explicit RunningTasks(int threads) : threads_(threads) {}

  bool empty() const { return entries_.empty(); }
  int paused() const { return paused_; }
  int active() const { return static_cast<int>(entries_.size()) - paused_; }
  bool HasFreeThread() const { return active() < threads_; }
  double gpu_bytes() const;

  void Start(const Task& task, Time now);
  void End(Rank task);

  // Whether a waiting task should take the spare thread. That is so if it has a higher priority
  // than an active one, or is far shorter than another client's. It is also so if it is brief, its
  // client has nothing active, and no stack that it could follow is active.
  bool IsUrgent(const Task& task, Time now) const;

  // Whether a waiting task should get a free thread before the paused ones do.
  bool Overtakes(const Task& task, Time now) const;

  // For an active task that could pause now. Returns whether it must.
  bool Pause(Rank task, Time now);

  // Resumes the paused task whose turn it is, if a thread is free or it is urgent by now.
  bool ResumeNext(Time now);

  // Whether no active task has shown any progress for a while. They may be waiting for a lock that
  // a paused task holds in a plugin, so a paused task should then go on.
  bool SeemStuck(Time now) const;

  void Resume(Rank task, Time now);
  bool IsPaused(Rank task) const;

 private:
  // What decides whether a task that waits or is paused should go before another.
  struct Claim {
    const metrics::Client* client;
    int priority;
    double seconds;
    Rank turn;
  };

  struct Entry {
    // What is left of its prediction, or else the time that it has taken, if that is longer.
    double Length(Time now) const;

    bool GivesWayTo(const Claim& claim, Time now) const;

    Rank rank;
    const metrics::Client* client;  // Only compared, since it may be gone.
    int priority;
    double gpu_bytes;
    const StackCost* kind;  // Of a stack; only compared, too.
    double predicted_seconds;
    Time since;                 // When it was last started or resumed.
    Time asked = since;         // When it last offered to pause.
    Time safe_until = since;    // Others pause first until then.
    double seconds_before = 0;  // What it ran before `since`.
    std::optional<Rank> turn;   // Set while it is paused.
  };

  bool AnyGivesWayTo(const Claim& claim, Time now) const;
  const Entry* NextPaused() const;

  const int threads_;
  std::vector<Entry> entries_;
  int paused_ = 0;
};

}  // namespace opmux

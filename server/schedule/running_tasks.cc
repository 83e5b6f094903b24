#include "server/schedule/running_tasks.h"

namespace opmux {
namespace {

// A task that is shorter than this may run beside the others, and none pauses for it.
constexpr double kBriefSeconds = 10e-3;

// A task that is shorter than this gives way only to a higher priority.
constexpr double kLongSeconds = 100e-3;

// A task that resumes may run for this long, so that it advances whatever else comes.
constexpr Duration kLeastTurn = std::chrono::milliseconds(20);

// A task that has not offered to pause for so long may be in a plugin, and is not waited for.
constexpr Duration kLongestSilence = std::chrono::milliseconds(50);

// Each paused task holds a thread of the system.
constexpr int kMostPaused = 256;

}  // namespace

double RunningTasks::Entry::Length(Time now) const {
  const double ran = seconds_before + (turn ? 0 : ToSeconds(now - since));
  return std::max(predicted_seconds - ran, ran);
}

// Tasks of about one length do not take turns, since each of them would only end later.
bool RunningTasks::Entry::GivesWayTo(const Claim& claim, Time now) const {
  if (claim.priority > priority) return true;
  return claim.client != client && Length(now) > std::max(kLongSeconds, 4 * claim.seconds) &&
         claim.turn < Rank::Of(now, priority, 0, 0);
}

double RunningTasks::gpu_bytes() const {
  double bytes = 0;
  for (const Entry& each : entries_) bytes += each.gpu_bytes;
  return bytes;
}

void RunningTasks::Start(const Task& task, Time now) {
  entries_.push_back(
      {task.rank, task.client, task.priority, task.gpu_bytes, task.kind(), task.seconds, now});
}

void RunningTasks::End(Rank task) {
  entries_.erase(std::ranges::find(entries_, task, &Entry::rank));
}

bool RunningTasks::AnyGivesWayTo(const Claim& claim, Time now) const {
  return std::ranges::any_of(entries_, [&](const Entry& each) {
    return !each.turn && now >= each.safe_until && each.GivesWayTo(claim, now);
  });
}

bool RunningTasks::IsUrgent(const Task& task, Time now) const {
  int lowest = std::numeric_limits<int>::max();
  bool follows = false;
  for (const Entry& each : entries_) {
    if (each.turn) continue;
    lowest = std::min(lowest, each.priority);
    follows |= each.client == task.client || (task.stack && each.kind == task.kind());
  }
  return task.priority > lowest ||
         (task.priority == lowest && task.seconds < kBriefSeconds && !follows) ||
         AnyGivesWayTo({task.client, task.priority, task.seconds, task.rank}, now);
}

const RunningTasks::Entry* RunningTasks::NextPaused() const {
  const Entry* next = nullptr;
  for (const Entry& each : entries_) {
    if (each.turn && (next == nullptr || each.turn < next->turn)) next = &each;
  }
  return next;
}

bool RunningTasks::Overtakes(const Task& task, Time now) const {
  const Entry* next = NextPaused();
  return next == nullptr ||
         (task.rank < next->turn &&
          next->GivesWayTo({task.client, task.priority, task.seconds, task.rank}, now));
}

bool RunningTasks::Pause(Rank task, Time now) {
  Entry& own = *std::ranges::find(entries_, task, &Entry::rank);
  own.asked = now;
  if (active() <= threads_ || paused_ == kMostPaused) return false;
  const auto merit = [now](const Entry& each) {
    return std::tuple(now < each.safe_until, each.priority, -each.Length(now));
  };
  int lengthy = 0;
  for (const Entry& each : entries_) {
    if (each.turn) continue;
    if (now - each.asked < kLongestSilence && merit(each) < merit(own)) return false;
    lengthy += each.Length(now) >= kBriefSeconds ? 1 : 0;
  }
  if (lengthy <= threads_) return false;
  own.seconds_before += ToSeconds(now - std::exchange(own.since, now));
  own.turn = Rank::Of(now, own.priority, own.Length(now), task.sequence);
  ++paused_;
  return true;
}

bool RunningTasks::ResumeNext(Time now) {
  if (paused_ == 0 || active() > threads_) return false;
  const Entry* next = NextPaused();
  if (!HasFreeThread()) {
    const auto urgent = std::ranges::find_if(entries_, [&](const Entry& each) {
      return each.turn &&
             AnyGivesWayTo({each.client, each.priority, each.Length(now), *each.turn}, now);
    });
    if (urgent == entries_.end()) return false;
    next = &*urgent;
  }
  Resume(next->rank, now);
  return true;
}

bool RunningTasks::SeemStuck(Time now) const {
  return std::ranges::all_of(entries_, [now](const Entry& each) {
    return each.turn || now - each.asked > std::chrono::seconds(1);
  });
}

void RunningTasks::Resume(Rank task, Time now) {
  Entry& own = *std::ranges::find(entries_, task, &Entry::rank);
  own.turn.reset();
  own.since = own.asked = now;
  own.safe_until = now + kLeastTurn;
  --paused_;
}

bool RunningTasks::IsPaused(Rank task) const {
  return std::ranges::find(entries_, task, &Entry::rank)->turn.has_value();
}

}  // namespace opmux

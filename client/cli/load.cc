#include "client/cli/load.h"

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <mutex>

namespace opmux::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

class Load {
 public:
  Load(const LoadPlan& plan, const StartCall& start) : plan_(plan), start_(start) {}

  LoadTally Run(const std::function<void(const LoadTally&)>& progress) {
    constexpr std::chrono::milliseconds kProgressEvery(250);
    Clock::time_point next_progress = begin_ + kProgressEvery;
    int64_t sent = 0;
    std::unique_lock lock(mutex_);
    for (Clock::time_point now = Clock::now(); now < end_; now = Clock::now()) {
      const Clock::time_point due = paced() ? DueTime(sent) : now;
      const bool room = in_flight_ < plan_.in_flight;
      if (now >= next_progress) {
        next_progress = now + kProgressEvery;
        const LoadTally so_far = TallyAt(now);
        lock.unlock();
        progress(so_far);
        lock.lock();
      } else if (room && due <= now) {
        ++in_flight_;
        ++sent;
        lock.unlock();
        Send(due);
        lock.lock();
      } else {
        freed_.wait_until(lock, std::min({end_, next_progress, room ? due : end_}));
      }
    }
    freed_.wait(lock, [this] { return in_flight_ == 0; });
    // Less a little, so that rounding does not count a call that is due just as the time ends.
    const double planned = std::ceil(plan_.rate * Seconds(plan_.duration).count() - 1e-6);
    tally_.unsent = std::max<int64_t>(std::llround(planned) - sent, 0);
    return TallyAt(Clock::now());
  }

 private:
  bool paced() const { return plan_.rate > 0; }

  Clock::time_point DueTime(int64_t call) const {
    return begin_ + std::chrono::duration_cast<Clock::duration>(
                        Seconds(static_cast<double>(call) / plan_.rate));
  }

  const LoadTally& TallyAt(Clock::time_point now) {
    tally_.seconds = Seconds(now - begin_).count();
    return tally_;
  }

  void Send(Clock::time_point due) {
    start_([this, due](const absl::Status& status) { Record(due, status); });
  }

  void Record(Clock::time_point due, const absl::Status& status) {
    const Clock::time_point now = Clock::now();
    std::unique_lock lock(mutex_);
    if (status.ok()) {
      tally_.latency.Add(Seconds(now - due).count());
    } else if (LoadTally::Failures& failures = tally_.failures[status.code()];
               ++failures.count == 1) {
      failures.first_message = std::string(status.message());
    }
    if (!paced() && now < end_) {
      // From this thread, since waking the other would leave the slot idle meanwhile.
      lock.unlock();
      return Send(Clock::now());
    }
    const bool was_full = in_flight_-- == plan_.in_flight;
    if (was_full || in_flight_ == 0) freed_.notify_one();  // Under the lock: Run may then return.
  }

  const LoadPlan& plan_;
  const StartCall& start_;
  const Clock::time_point begin_ = Clock::now();
  const Clock::time_point end_ = begin_ + plan_.duration;

  std::mutex mutex_;
  std::condition_variable freed_;
  int in_flight_ = 0;  // Guarded by mutex_.
  LoadTally tally_;    // Guarded by mutex_.
};

}  // namespace

int64_t LoadTally::failed() const {
  int64_t count = 0;
  for (const auto& [code, each] : failures) count += each.count;
  return count;
}

LoadTally RunLoad(const LoadPlan& plan, const StartCall& start,
                  const std::function<void(const LoadTally&)>& progress) {
  return Load(plan, start).Run(progress);
}

}  // namespace opmux::cli

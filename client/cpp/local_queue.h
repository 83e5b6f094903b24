// A client's asynchronous calls on one local connection, each under a number of its own.
#pragma once

#include <deque>
#include <map>

#include "client/cpp/link.h"
#include "client/cpp/watchdog.h"

namespace opmux::internal {

class LocalQueue final : public CallQueue {
 public:
  explicit LocalQueue(std::shared_ptr<const LocalTarget> target);
  LocalQueue(const LocalQueue&) = delete;
  LocalQueue& operator=(const LocalQueue&) = delete;
  ~LocalQueue() override;

  bool Start(AsyncCall& call) override;
  void Serve() override;
  void Close() override;

 private:
  using Time = std::chrono::system_clock::time_point;
  using Ended = std::vector<std::pair<AsyncCall, absl::Status>>;
  using Calls = std::map<uint32_t, AsyncCall>;

  // These need the lock.
  void Wait(std::unique_lock<std::mutex>& lock);
  void Connect(std::unique_lock<std::mutex>& lock, Ended& ended);
  void Receive(Ended& ended);
  void Send();
  void Expire(Ended& ended);
  void Watch(Ended& ended);
  void Disconnect(const absl::Status& why, Ended& ended);
  static void EndAll(Calls& calls, const absl::Status& why, Ended& ended);

  const std::shared_ptr<const LocalTarget> target_;
  const int bell_;

  std::mutex mutex_;  // Guards the rest.
  std::unique_ptr<Link> link_;
  bool welcomed_ = false;
  Calls waiting_;  // For a connection, or for room on it.
  Calls sent_;
  std::deque<Frame> unsent_;
  size_t unanswered_ = 0;  // By the daemon, which also answers those that have expired here.
  uint32_t next_id_ = 0;
  Time next_expiry_ = Time::max();
  Watchdog watchdog_;
  std::optional<std::chrono::steady_clock::time_point> next_look_;  // While calls are under way.
  bool closed_ = false;
};

}  // namespace opmux::internal

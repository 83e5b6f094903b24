#include "client/cpp/local_queue.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>

namespace opmux::internal {
namespace {

constexpr std::chrono::system_clock::time_point kAtOnce;  // A deadline that has passed.

}  // namespace

LocalQueue::LocalQueue(std::shared_ptr<const LocalTarget> target)
    : target_(std::move(target)), bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

LocalQueue::~LocalQueue() { close(bell_); }

bool LocalQueue::Start(AsyncCall& call) {
  const std::lock_guard lock(mutex_);
  if (closed_) return false;
  const bool sooner = call.deadline && *call.deadline < next_expiry_;
  if (sooner) next_expiry_ = *call.deadline;
  waiting_.emplace(next_id_++, std::move(call));
  Send();
  if (sooner || !next_look_ || link_ == nullptr || !unsent_.empty()) eventfd_write(bell_, 1);
  return true;
}

void LocalQueue::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  eventfd_write(bell_, 1);
}

void LocalQueue::Serve() {
  for (bool open = true; open;) {
    Ended ended;
    std::unique_lock lock(mutex_);
    Wait(lock);
    if (link_ != nullptr) Receive(ended);
    if (link_ == nullptr && !waiting_.empty() && !closed_) Connect(lock, ended);
    Expire(ended);
    Watch(ended);
    Send();
    open = !closed_;
    if (closed_) {
      link_.reset();
      for (Calls* calls : {&sent_, &waiting_})
        EndAll(*calls, absl::CancelledError("CANCELLED"), ended);
    }
    lock.unlock();
    for (auto& [call, status] : ended) call.done(std::move(status));
  }
}

void LocalQueue::Wait(std::unique_lock<std::mutex>& lock) {
  const std::chrono::milliseconds longest =
      next_look_ ? Watchdog::kInterval : std::chrono::hours(1);
  const auto events = static_cast<int16_t>(POLLIN | (unsent_.empty() ? 0 : POLLOUT));
  std::array<pollfd, 2> wanted = {
      {{bell_, POLLIN}, {link_ != nullptr ? link_->socket() : -1, events}}};
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(next_expiry_ - std::chrono::system_clock::now());
  lock.unlock();
  poll(wanted.data(), wanted.size(), static_cast<int>(std::clamp(left, {}, longest).count()));
  eventfd_t rings = 0;
  if (wanted[0].revents != 0) eventfd_read(bell_, &rings);
  lock.lock();
}

void LocalQueue::Connect(std::unique_lock<std::mutex>& lock, Ended& ended) {
  lock.unlock();
  absl::StatusOr<std::unique_ptr<Link>> link = Link::Open(target_);
  lock.lock();
  if (!link.ok()) return EndAll(waiting_, link.status(), ended);
  link_ = *std::move(link);
}

void LocalQueue::Receive(Ended& ended) {
  if (!welcomed_) {
    const absl::Status status = link_->Welcome(kAtOnce);
    welcomed_ = status.ok();
    if (status.ok() || absl::IsDeadlineExceeded(status)) return;
    link_.reset();
    return EndAll(waiting_, status, ended);
  }
  while (true) {
    const absl::StatusOr<Reply> reply = link_->Receive(kAtOnce);
    if (absl::IsDeadlineExceeded(reply.status())) return link_->Trim();
    if (!reply.ok()) return Disconnect(reply.status(), ended);
    --unanswered_;
    watchdog_.Reset();
    next_look_ = std::chrono::steady_clock::now() + Watchdog::kInterval;
    if (auto call = sent_.extract(reply->header.id)) {
      absl::Status status = reply->Parse(*call.mapped().reply);
      ended.emplace_back(std::move(call.mapped()), std::move(status));
    }
  }
}

// If the connection has broken, the next Receive finds that.
void LocalQueue::Send() {
  while (welcomed_ && !waiting_.empty() && unanswered_ < framing::kMostInFlight) {
    auto& [id, call] = *sent_.insert(waiting_.extract(waiting_.begin())).position;
    unsent_.emplace_back(call.method, id, std::move(call.request), call.deadline);
    ++unanswered_;
  }
  while (!unsent_.empty() && link_->Send(unsent_.front(), kAtOnce).ok()) unsent_.pop_front();
}

void LocalQueue::Expire(Ended& ended) {
  const Time now = std::chrono::system_clock::now();
  if (now < next_expiry_) return;
  next_expiry_ = Time::max();
  for (Calls* calls : {&sent_, &waiting_}) {
    for (auto each = calls->begin(); each != calls->end();) {
      if (const Time deadline = each->second.deadline.value_or(Time::max()); deadline > now) {
        next_expiry_ = std::min(next_expiry_, deadline);
        ++each;
        continue;
      }
      if (calls == &sent_) {
        unsent_.emplace_back(Method::kCancel, each->first, Bytes{std::make_shared<std::string>()},
                             std::nullopt);
      }
      ended.emplace_back(std::move(each->second), absl::DeadlineExceededError("Deadline Exceeded"));
      each = calls->erase(each);
    }
  }
}

void LocalQueue::Watch(Ended& ended) {
  const auto now = std::chrono::steady_clock::now();
  if (next_look_ && now < *next_look_) return;
  const bool calling = !waiting_.empty() || !sent_.empty();
  const bool frozen =
      next_look_ && calling && link_ != nullptr && watchdog_.SeemsFrozen(link_->LastingPath());
  if (frozen) {
    Disconnect(Frozen(*target_, /*nothing_ran=*/false), ended);
    EndAll(waiting_, Frozen(*target_, /*nothing_ran=*/true), ended);
  }
  if (calling && !frozen) {
    next_look_ = now + Watchdog::kInterval;
  } else {
    watchdog_.Reset();
    next_look_.reset();
  }
}

void LocalQueue::Disconnect(const absl::Status& why, Ended& ended) {
  for (const Frame& frame : std::exchange(unsent_, {})) {
    if (auto call = sent_.extract(frame.header.id)) {
      ended.emplace_back(std::move(call.mapped()), MakeStatus(why.raw_code(), why.message(), true));
    }
  }
  EndAll(sent_, absl::UnavailableError(why.message()), ended);
  link_.reset();
  welcomed_ = false;
  unanswered_ = 0;
}

void LocalQueue::EndAll(Calls& calls, const absl::Status& why, Ended& ended) {
  for (auto& [id, call] : std::exchange(calls, {})) ended.emplace_back(std::move(call), why);
}

}  // namespace opmux::internal

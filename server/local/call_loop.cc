#include "server/local/call_loop.h"

#include <pthread.h>

#include "absl/container/flat_hash_set.h"

namespace opmux::local {
namespace {

constexpr int kTickMilliseconds = 500;

}  // namespace

CallLoop::~CallLoop() {
  {
    const std::lock_guard lock(mutex_);
    inbox_.stop = true;
  }
  eventfd_write(bell_.get(), 1);
  thread_.join();
}

void CallLoop::Add(Visitor visitor) {
  const std::lock_guard lock(mutex_);
  inbox_.visitors.push_back(std::move(visitor));
  eventfd_write(bell_.get(), 1);
}

void CallLoop::AdvanceAll() {
  const std::lock_guard lock(mutex_);
  inbox_.advance_all = true;
  eventfd_write(bell_.get(), 1);
}

void CallLoop::Wake(std::shared_ptr<Connection> connection) {
  const std::lock_guard lock(mutex_);
  if (inbox_.woken.empty()) eventfd_write(bell_.get(), 1);
  inbox_.woken.push_back(std::move(connection));
}

void CallLoop::Watch(Connection& connection, uint32_t events) {
  epoll_event event = {events, {.ptr = &connection}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, connection.socket(), &event);
}

Submitter CallLoop::NextSubmitter(bool more_frames) {
  const bool more = more_frames || more_events_;
  polling_ |= more;  // The last request cannot stand in for the poll, since it may be refused.
  return more ? Submitter::kPolling : Submitter::kWaiting;
}

void CallLoop::Serve() {
  pthread_setname_np(pthread_self(), "opmux-local");
  epoll_event bell = {EPOLLIN, {.ptr = nullptr}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, bell_.get(), &bell);
  std::array<epoll_event, 64> events;
  for (bool running = true; running;) {
    const int count = Wait(absl::MakeSpan(events));
    bool rung = false;
    for (int i = 0; i < count; ++i) {
      more_events_ = i + 1 < count;
      rung |= events[i].data.ptr == nullptr;
      Advance(static_cast<Connection*>(events[i].data.ptr), events[i].events);
    }
    more_events_ = false;
    if (rung) running = ReadInbox();
    for (const auto& connection : std::exchange(needing_room_, {})) Advance(connection.get(), 0);
    if (std::exchange(polling_, false)) shared_.daemon.engine.Poll(/*more_ready=*/false);
    if (const Time now = Clock::now(); now >= next_tick_) Tick(now);
  }
  while (!connections_.empty()) Close(connections_.begin()->first);
}

// A caller in a loop sends its next request within microseconds, and waking this thread would take
// longer than that. While workers have calls to run, they need the core more.
int CallLoop::Wait(absl::Span<epoll_event> events) {
  int count = 0;
  const auto look = [&](int milliseconds) {
    count = epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()), milliseconds);
    return count > 0;
  };
  if (shared_.unanswered == 0 && spinner_.Spin([&] { return look(0); })) return count;
  look(!needing_room_.empty() ? 2 : connections_.empty() ? -1 : kTickMilliseconds);
  return count;
}

// Returns false when it is time to stop.
bool CallLoop::ReadInbox() {
  eventfd_t rings = 0;
  eventfd_read(bell_.get(), &rings);
  std::unique_lock lock(mutex_);
  Inbox inbox = std::exchange(inbox_, {});
  lock.unlock();
  for (Visitor& visitor : inbox.visitors) {
    Connection::Loop& loop = *this;
    auto connection = std::make_shared<Connection>(std::move(visitor), loop, shared_);
    epoll_event event = {EPOLLIN, {.ptr = connection.get()}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, connection->socket(), &event) != 0) continue;
    connections_[connection.get()] = connection;
  }
  if (inbox.advance_all) {
    for (const auto& [key, connection] : connections_) inbox.woken.push_back(connection);
  }
  for (const std::shared_ptr<Connection>& connection : inbox.woken) Advance(connection.get(), 0);
  return !inbox.stop;
}

void CallLoop::Tick(Time now) {
  next_tick_ = now + std::chrono::milliseconds(kTickMilliseconds);
  // Once a newcomer has been refused, each client keeps only one of its idle connections here, and
  // none that has been idle for long.
  const auto refused = shared_.daemon.connections.refused();
  const bool crowded = std::exchange(refused_, refused) != refused;
  absl::flat_hash_set<const metrics::Client*> idle;
  std::vector<Connection*> unwanted;
  for (const auto& [key, connection] : connections_) {
    const Duration idle_for = connection->IdleFor(now);
    const metrics::Client* caller = connection->caller();
    const bool spare = crowded && idle_for > Duration() &&
                       (idle_for > 2 * shared_.daemon.options.keepalive ||
                        (caller != nullptr && !idle.insert(caller).second));
    if (spare || connection->Stalled(now)) unwanted.push_back(key);
  }
  for (Connection* connection : unwanted) Close(connection);
}

// It leaves alone a connection that has been closed.
void CallLoop::Advance(Connection* connection, uint32_t events) {
  const auto found = connections_.find(connection);
  if (found == connections_.end()) return;
  if (!connection->Advance(events, absl::MakeSpan(scratch_))) return Close(connection);
  if (connection->needs_room() && std::ranges::count(needing_room_, found->second) == 0) {
    needing_room_.push_back(found->second);
  }
}

void CallLoop::Close(Connection* connection) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, connection->socket(), nullptr);
  connection->Close();
  connections_.erase(connection);
}

}  // namespace opmux::local

// One client's connection for calls. Its loop's thread reads the requests, and whichever thread has
// an answer writes it. The socket closes only when all its work has ended.
#pragma once

#include <mutex>

#include "server/host/descriptor.h"
#include "server/local/frame_reader.h"
#include "server/local/outbox.h"
#include "server/service/exchange.h"

namespace opmux::local {

// What all connections share. It outlives them.
struct Shared {
  service::Daemon& daemon;
  std::atomic<bool> draining = false;
  std::atomic<int64_t> connections = 0;
  std::atomic<int64_t> unanswered = 0;  // Calls that the engine has.
  std::atomic<int64_t> writing = 0;     // Connections that have unsent replies.

  // The last connection to call, and how many calls in a row it has made to an idle door.
  std::atomic<const void*> last_caller = nullptr;
  std::atomic<int64_t> lone_calls = 0;
};

// A client that has greeted the daemon.
struct Visitor {
  host::Descriptor socket;
  std::shared_ptr<metrics::Client> client;
  pid_t process = 0;   // 0 if it is in another container.
  absl::Status token;  // Why it may not call, if it lacks the token.
};

class Connection final : public std::enable_shared_from_this<Connection>,
                         private FrameReader::Handler {
 public:
  class Loop {
   public:
    // From any thread. Has the loop's thread call Advance soon.
    virtual void Wake(std::shared_ptr<Connection> connection) = 0;

    // From any thread. Sets the epoll events that the loop waits for.
    virtual void Watch(Connection& connection, uint32_t events) = 0;

    // What the loop's thread can do for the request that it is about to submit.
    virtual Submitter NextSubmitter(bool more_frames) = 0;

   protected:
    ~Loop() = default;
  };

  Connection(Visitor visitor, Loop& loop, Shared& shared);
  ~Connection();

  int socket() const { return socket_.get(); }

  // The rest is for the loop's thread.

  // Does what the epoll events, if any, allow. Returns false when the connection should be closed.
  bool Advance(uint32_t events, absl::Span<char> scratch);

  bool needs_room() const { return reader_.state() == FrameReader::State::kNeedsRoom; }

  // Whether the client has stopped in the middle of a request, does not read its replies, or is
  // frozen while it holds a stream.
  bool Stalled(Time now);

  // How long it has been without a call, to within a tick; 0 while it has one, or a stream.
  Duration IdleFor(Time now);

  // Null unless it has made a call. One that has not may be watching for the daemon's end.
  const metrics::Client* caller() const { return has_called_ ? client_.get() : nullptr; }

  // Cancels its calls, and drops their replies.
  void Close();

 private:
  class Call;

  Verdict Judge(const framing::RequestHeader& header) override;
  void Take(const framing::RequestHeader& header, absl::Cord body, bool more) override;

  absl::Status Check(const framing::RequestHeader& header) const;
  void Submit(const framing::RequestHeader& header, wire::Envelope envelope, absl::Cord body,
              bool more);
  void Cancel(std::optional<uint32_t> id);
  void EndStream(const absl::Status& status);
  bool Frozen(Time now, Duration patience);

  // From any thread. `call` is the one that it ends, if any.
  void Reply(uint32_t id, const absl::StatusOr<absl::Cord>& reply, const Call* call = nullptr);

  // Needs the lock.
  void UpdateEvents();

  Loop& loop_;
  Shared& shared_;
  host::Descriptor socket_;
  const std::shared_ptr<metrics::Client> client_;
  const pid_t process_;
  const absl::Status token_;
  FrameReader reader_{*this, shared_.daemon.arrivals};
  std::unique_ptr<StreamState> stream_;  // From its first request that belongs to a stream.
  bool stream_ended_ = false;
  bool has_called_ = false;
  Time idle_since_ = Time::max();  // From the first look that found it idle.
  Time seen_running_ = Clock::now();

  std::mutex mutex_;  // Guards the rest.
  std::vector<std::shared_ptr<Call>> calls_;
  Outbox outbox_;
  bool reading_ = true;  // If not, the loop wants to hear of each answer.
  bool closed_ = false;
  uint32_t events_;
};

}  // namespace opmux::local

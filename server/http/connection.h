// One client's HTTP connection. It takes a request, answers it, and only then reads the next. Only
// its loop's thread uses it. It lives for as long as a read, a write or a call is under way.
#pragma once

#include <boost/asio/steady_timer.hpp>

#include "absl/container/flat_hash_set.h"
#include "server/http/request_reader.h"
#include "server/http/route.h"
#include "server/http/transport.h"

namespace opmux::http {

class Connection;

// What all loops share. It outlives them.
struct Shared {
  const inference::Service& protocol;
  std::atomic<bool> draining = false;
  std::atomic<int64_t> unsent = 0;  // Connections that owe their client a reply.
};

// What the connections of one loop share.
struct Home {
  Shared& shared;
  absl::flat_hash_set<Connection*> connections;
  bool polling = false;  // The engine wants to know whether more calls are ready.
  asio::io_context io{1};
};

class Connection final : public std::enable_shared_from_this<Connection> {
 public:
  // With `only_probes` it is beyond --max_connections, and may ask once for the daemon's health.
  Connection(Home& home, host::Descriptor socket, asio::ssl::context* tls, bool only_probes);
  ~Connection();

  void Start();

  // Enforces the time limits. `crowded` says that a newcomer has just found no connection free.
  void Tick(Time now, bool crowded);

  // Cancels its call, and drops its reply.
  void Close();

 private:
  class Call;

  enum class State : uint8_t {
    kNew,  // No request has begun yet.
    kIdle,
    kHeader,
    kBody,
    kNeedsRoom,  // Other large requests are arriving.
    kRunning,
    kWriting,
    kLingering,  // It has sent its last reply. Closing at once could destroy that unread.
    kClosed
  };

  void Enter(State state);

  void Read();
  void OnRead(size_t bytes);
  void Parse();
  absl::Status Admit();
  bool TakeRoom();
  uint64_t room_bytes() const { return room_ == nullptr ? 0 : room_.get_deleter().bytes; }
  void Dispatch();

  // For a request that has not been read to its end, so the connection cannot go on.
  void Refuse(const absl::Status& status);

  void Respond(const absl::StatusOr<absl::Cord>& reply, std::optional<uint64_t> json_bytes = {});
  void Write(State afterwards);

  Home& home_;
  service::Daemon& daemon_;
  Transport transport_;
  RequestReader reader_;
  asio::steady_timer pause_;
  const bool only_probes_;
  const Time opened_ = Clock::now();
  State state_ = State::kNew;
  bool reading_ = false;
  bool last_ = false;  // No request follows the current one.
  std::shared_ptr<metrics::Client> client_;
  std::string client_name_;  // As it was given.

  // When the state was entered, or the transfer last advanced enough.
  Time since_ = opened_;
  uint64_t received_by_then_ = 0;

  // The current request.
  Route route_;
  bool wants_body_ = true;  // In the reply.
  std::optional<uint64_t> json_bytes_;
  service::Arrivals::Share room_;
  Time room_taken_;
  std::shared_ptr<Call> call_;
  absl::Cord unsent_;
};

}  // namespace opmux::http

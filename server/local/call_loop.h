// A thread that serves some of the connections for calls. It runs cheap requests itself, and waits
// for no client.
#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <thread>

#include "absl/container/flat_hash_map.h"
#include "proto/spinner.h"
#include "server/local/connection.h"

namespace opmux::local {

class CallLoop final : private Connection::Loop {
 public:
  explicit CallLoop(Shared& shared) : shared_(shared) {}

  // Closes its connections. They may outlast it, while their cancelled work ends.
  ~CallLoop();

  // These are thread-safe.
  void Add(Visitor visitor);
  void AdvanceAll();

 private:
  void Wake(std::shared_ptr<Connection> connection) override;
  void Watch(Connection& connection, uint32_t events) override;
  Submitter NextSubmitter(bool more_frames) override;

  void Serve();
  int Wait(absl::Span<epoll_event> events);
  bool ReadInbox();
  void Tick(Time now);
  void Advance(Connection* connection, uint32_t events);
  void Close(Connection* connection);

  Shared& shared_;
  const host::Descriptor epoll_{epoll_create1(EPOLL_CLOEXEC)};
  const host::Descriptor bell_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};

  // What other threads ask of it.
  struct Inbox {
    std::vector<Visitor> visitors;
    std::vector<std::shared_ptr<Connection>> woken;
    bool advance_all = false;
    bool stop = false;
  };
  std::mutex mutex_;
  Inbox inbox_;  // Guarded by mutex_.

  // For its own thread.
  absl::flat_hash_map<Connection*, std::shared_ptr<Connection>> connections_;
  std::vector<std::shared_ptr<Connection>> needing_room_;
  std::vector<char> scratch_ = std::vector<char>(FrameReader::kSmallBytes);
  Spinner spinner_;
  Time next_tick_;
  uint64_t refused_ = 0;      // Connections of all doors, at the last tick.
  bool more_events_ = false;  // Other connections are ready, besides the one that is being read.
  bool polling_ = false;      // The batcher waits to hear that no more requests are ready.

  std::thread thread_{[this] { Serve(); }};
};

}  // namespace opmux::local

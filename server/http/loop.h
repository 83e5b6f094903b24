// One network thread of the HTTP door, and the connections that it serves.
#pragma once

#include <boost/asio/steady_timer.hpp>
#include <thread>

#include "server/http/connection.h"

namespace opmux::http {

class Loop {
 public:
  explicit Loop(Shared& shared) : home_{shared} {}

  // Closes its connections, and waits for their calls to end.
  ~Loop();

  // From any thread. `tls` may be null.
  void Add(host::Descriptor socket, asio::ssl::context* tls, bool only_probes);

 private:
  void Serve();
  void TickLater();
  std::vector<std::shared_ptr<Connection>> Connections() const;

  Home home_;
  asio::executor_work_guard<asio::io_context::executor_type> open_{home_.io.get_executor()};
  asio::steady_timer timer_{home_.io};
  bool ticking_ = false;
  uint64_t refused_ = 0;  // Connections that the daemon had refused at the last tick.
  std::thread thread_{[this] { Serve(); }};
};

}  // namespace opmux::http

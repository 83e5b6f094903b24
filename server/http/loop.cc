#include "server/http/loop.h"

#include <pthread.h>

#include <boost/asio/post.hpp>

#include "server/host/logging.h"

namespace opmux::http {

Loop::~Loop() {
  asio::post(home_.io, [this] {
    for (const auto& connection : Connections()) connection->Close();
    open_.reset();
    timer_.cancel();
  });
  thread_.join();
}

void Loop::Add(host::Descriptor socket, asio::ssl::context* tls, bool only_probes) {
  asio::post(home_.io, [this, socket = std::move(socket), tls, only_probes]() mutable {
    std::make_shared<Connection>(home_, std::move(socket), tls, only_probes)->Start();
    if (!ticking_) TickLater();
  });
}

// While the batcher gathers, the thread looks for events without blocking: finding none is what
// tells the batcher that no more calls are ready.
void Loop::Serve() {
  pthread_setname_np(pthread_self(), "opmux-http");
  while (!home_.io.stopped()) {
    try {
      const bool more_ready = (home_.polling ? home_.io.poll_one() : home_.io.run_one()) > 0;
      if (home_.polling) home_.polling = home_.shared.protocol.daemon().engine.Poll(more_ready);
    } catch (const std::exception& error) {  // That connection has gone with its handler.
      host::Log(host::Severity::kWarning,
                absl::StrCat("an HTTP connection failed: ", error.what()));
    }
  }
}

void Loop::TickLater() {
  ticking_ = open_.owns_work() && !home_.connections.empty();
  if (!ticking_) return;
  timer_.expires_after(std::chrono::milliseconds(250));
  timer_.async_wait([this](ErrorCode /*cancelled*/) {
    TickLater();
    const uint64_t refused = home_.shared.protocol.daemon().connections.refused();
    const bool crowded = std::exchange(refused_, refused) != refused;
    for (const auto& connection : Connections()) connection->Tick(Clock::now(), crowded);
  });
}

std::vector<std::shared_ptr<Connection>> Loop::Connections() const {
  std::vector<std::shared_ptr<Connection>> all;
  for (Connection* each : home_.connections) all.push_back(each->shared_from_this());
  return all;
}

}  // namespace opmux::http

#include "server/service/acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

namespace opmux::service {

Acceptor::Acceptor(std::vector<Listener> listeners, ConnectionCap* cap)
    : listeners_(std::move(listeners)), cap_(cap), thread_([this] { Serve(); }) {}

Acceptor::~Acceptor() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void Acceptor::Serve() {
  pthread_setname_np(pthread_self(), "opmux-accept");
  std::vector<pollfd> polled = {{stop_.get(), POLLIN}};
  for (const Listener& listener : listeners_) polled.push_back({listener.socket.get(), POLLIN});
  while (true) {
    poll(polled.data(), polled.size(), -1);
    if (polled[0].revents != 0) return;
    for (size_t i = 1; i < polled.size(); ++i) {
      constexpr int kPauseMilliseconds = 50;
      if (polled[i].revents != 0 && !Accept(listeners_[i - 1])) {
        poll(polled.data(), 1, kPauseMilliseconds);
      }
    }
  }
}

// False when the system refuses, which is worth a pause.
bool Acceptor::Accept(const Listener& listener) {
  host::Descriptor connection(
      accept4(listener.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (connection.get() < 0) return errno == EAGAIN || errno == ECONNABORTED;
  const bool only_probes = cap_ != nullptr && !cap_->Admit(connection.get());
  if (only_probes) cap_->AdmitProbe(connection.get());
  const int on = 1;
  setsockopt(connection.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);  // Unix sockets lack it.
  setsockopt(connection.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  listener.take(std::move(connection), only_probes);
  return true;
}

}  // namespace opmux::service

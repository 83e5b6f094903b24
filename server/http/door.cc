#include "server/http/door.h"

#include <unistd.h>

#include <deque>

#include "server/http/loop.h"
#include "server/service/acceptor.h"

namespace opmux::http {
namespace {

class BeastDoor final : public Door {
 public:
  explicit BeastDoor(const inference::Service& protocol) : shared_{protocol} {}

  absl::Status Start(absl::Span<const host::Address> addresses) {
    if (addresses.empty()) return absl::OkStatus();
    service::Daemon& daemon = shared_.protocol.daemon();
    OPMUX_ASSIGN_OR_RETURN(service::TlsContext tls, service::LoadTls(daemon.options.tls));
    if (tls != nullptr) tls_.emplace(tls.release());
    std::vector<service::Acceptor::Listener> listeners;
    for (const host::Address& address : addresses) {
      auto listening = address.Listen(daemon.options.socket_mode);
      if (!listening.ok()) return WithContext(listening.status(), "--http");
      // A Unix socket has its permissions in place of TLS.
      asio::ssl::context* context = tls_ && !address.is_unix() ? &*tls_ : nullptr;
      const char* scheme = address.is_unix() ? "" : context != nullptr ? "https://" : "http://";
      urls_.push_back(scheme + address.ToString(listening->port));
      if (address.is_unix()) paths_.push_back(address.path());
      const auto take = [this, context](host::Descriptor socket, bool only_probes) {
        loops_[accepted_++ % loops_.size()].Add(std::move(socket), context, only_probes);
      };
      for (host::Descriptor& socket : listening->sockets) {
        listeners.push_back({std::move(socket), take});
      }
    }
    for (int i = 0; i < daemon.options.network_threads; ++i) loops_.emplace_back(shared_);
    acceptor_.emplace(std::move(listeners), &daemon.connections);
    return absl::OkStatus();
  }

  ~BeastDoor() override { StopListening(); }

  const std::vector<std::string>& urls() const override { return urls_; }
  void StopServing() override { shared_.draining = true; }
  bool quiet() const override { return shared_.unsent == 0; }

  void StopListening() override {
    acceptor_.reset();
    for (const std::string& path : std::exchange(paths_, {})) unlink(path.c_str());
  }

 private:
  Shared shared_;
  std::optional<asio::ssl::context> tls_;
  std::deque<Loop> loops_;
  size_t accepted_ = 0;  // For the acceptor's thread.
  std::optional<service::Acceptor> acceptor_;
  std::vector<std::string> urls_;
  std::vector<std::string> paths_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Door>> Door::Open(absl::Span<const host::Address> addresses,
                                                 const inference::Service& protocol) {
  auto door = std::make_unique<BeastDoor>(protocol);
  OPMUX_RETURN_IF_ERROR(door->Start(addresses));
  return door;
}

}  // namespace opmux::http

#include "server/local/door.h"

#include "kernels/core/status.h"
#include "server/host/logging.h"
#include "server/local/default_sockets.h"

namespace opmux::local {

absl::StatusOr<std::unique_ptr<Door>> Door::Open(const DoorOptions& options,
                                                 const host::Reach& grpc, service::Daemon& daemon) {
  std::unique_ptr<Door> door(new Door(options, grpc, daemon));
  std::vector<Descriptor> listeners;
  const auto listen = [&](const absl::StatusOr<host::Address>& address, int mode) -> absl::Status {
    OPMUX_RETURN_IF_ERROR(address.status());
    OPMUX_ASSIGN_OR_RETURN(host::Address::Listening listening, address->Listen(mode));
    listeners.push_back(std::move(listening.sockets[0]));
    door->paths_.push_back(address->path());
    return absl::OkStatus();
  };
  if (options.socket) {
    const absl::Status status = listen(*options.socket, daemon.options.socket_mode);
    if (!status.ok()) return WithContext(status, "--memory_socket");
    door->own_place_ = framing::PlaceOfFile(options.socket->path());
  }
  for (const std::string& address : grpc.plain_loopback()) {
    if (!options.default_sockets) break;
    if (const absl::Status status = listen(PrepareDefaultSocket(address), 0600); !status.ok()) {
      host::Log(host::Severity::kWarning,
                absl::StrCat("clients of ", address, " will use gRPC: ", status.message()));
    }
  }
  if (listeners.empty()) return door;
  // With one alone, a core idles whenever a caller that it has woken takes its place.
  for (int i = 0; i < std::max(daemon.options.network_threads, 2); ++i) {
    door->loops_.emplace_back(door->shared_);
  }
  door->greeter_ = Greeter::Start(std::move(listeners), options.sharing, daemon.engine.regions(),
                                  std::bind_front(&Door::Welcome, door.get()));
  return door;
}

Door::~Door() {
  RemoveFiles();
  greeter_.reset();
  loops_.clear();
  while (shared_.connections > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void Door::StopServing() {
  shared_.draining = true;
  for (CallLoop& loop : loops_) loop.AdvanceAll();
}

void Door::RemoveFiles() {
  for (const std::string& path : std::exchange(paths_, {})) unlink(path.c_str());
}

// As over gRPC, one without the token may connect and ask for the daemon's health.
void Door::Welcome(Descriptor socket, const Greeting& greeting) {
  const auto& [name, token, places] = greeting;
  service::Daemon& daemon = shared_.daemon;
  if (!takes_calls_) {
    return Say(socket.get(), "error this socket takes only memory; see --local_calls");
  }
  const auto is_here = [this](absl::string_view place) {
    return place == own_place_ || grpc_.Includes(place);
  };
  if (!places.empty() && std::ranges::none_of(places, is_here)) {
    return Say(socket.get(), "error this daemon does not listen at that address");
  }
  if (!daemon.connections.Admit(socket.get())) {
    // `opmux health` takes this answer to mean that the daemon is serving.
    if (!shared_.draining) Say(socket.get(), "busy the daemon is at --max_connections");
    return;
  }
  Visitor visitor = {.token =
                         daemon.token.Check(token.empty() ? std::nullopt : std::optional(token))};
  ucred peer = {};
  socklen_t size = sizeof peer;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  const std::string process = absl::StrCat("local:", peer.pid, ":", ++welcomed_);
  visitor.client = visitor.token.ok()
                       ? daemon.engine.clients().Named(name.empty() ? process : name)
                       : std::shared_ptr<metrics::Client>(new metrics::Client{process});
  Say(socket.get(), "ok");
  visitor.socket = std::move(socket);
  visitor.process = peer.pid;
  loops_[welcomed_ % loops_.size()].Add(std::move(visitor));
}

}  // namespace opmux::local

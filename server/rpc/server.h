// The gRPC server: its listeners, its network threads and the order in which it stops.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/engine/engine.h"
#include "server/host/address.h"
#include "server/local/mapping.h"
#include "server/rpc/credentials.h"

namespace opmux::rpc {

struct ServerOptions {
  std::vector<host::Address> listen;
  std::optional<host::Address> memory_socket;
  local::SharingLimits sharing;
  Duration keepalive = std::chrono::minutes(1);
  std::optional<Duration> max_connection_age;
  Duration slow_request = std::chrono::seconds(1);
  TlsFiles tls;  // For the TCP listeners.
  std::string token_file;
  int64_t max_connections = 4096;
  int socket_mode = 0660;
  int64_t max_message = int64_t{256} << 20;
  int network_threads = 1;
};

class Server {
 public:
  // What the arguments refer to outlives the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       const Registry& registry, Engine& engine,
                                                       metrics::Counters& counters);

  // Cancels what remains and waits for it to end, which a frozen client can delay without limit.
  virtual ~Server() = default;

  // The addresses that it listens on, with the ports that were chosen.
  virtual const std::vector<std::string>& addresses() const = 0;

  virtual int64_t connections() = 0;

  // Reports NOT_SERVING, ends streams, refuses new work, and returns whether all accepted work was
  // answered, and the answers sent, by the deadline. Then it removes its socket files.
  virtual bool Drain(Time deadline) = 0;
};

}  // namespace opmux::rpc

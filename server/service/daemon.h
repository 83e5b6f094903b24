// What the calls of every door share: who may call, the log, and the methods that need no engine
// job. It outlives the doors. Thread-safe.
#pragma once

#include "absl/strings/cord.h"
#include "server/engine/engine.h"
#include "server/service/arrivals.h"
#include "server/service/connection_cap.h"
#include "server/service/request_log.h"
#include "server/service/tls.h"
#include "server/service/token.h"

namespace opmux::service {

// The settings that hold at every door.
struct Options {
  Duration keepalive = std::chrono::minutes(1);
  Duration slow_request = std::chrono::seconds(1);
  int64_t max_connections = 4096;
  int socket_mode = 0660;
  int64_t max_message = int64_t{256} << 20;
  int64_t arriving_bytes = max_message;        // At least that.
  int network_threads = 1;                     // For each door.
  std::optional<Duration> max_connection_age;  // These two are for gRPC and HTTP.
  TlsFiles tls;
};

struct Daemon {
  // Logs and counts a call that the door itself turns away, and gives the status back.
  absl::Status Refuse(metrics::Method method, const metrics::Client& client, absl::Status status);

  // For UnregisterOp, ListOps, GetStats and ResetStats, which are answered at once.
  absl::StatusOr<absl::Cord> Answer(metrics::Method method, const metrics::Client& client,
                                    const absl::Cord& request);

  const Options options;
  const Token token;
  const Registry& registry;
  Engine& engine;
  metrics::Counters& counters;
  RequestLog log{counters, options.slow_request};
  ConnectionCap connections{options.max_connections, counters[metrics::Event::kConnectionRefused]};
  Arrivals arrivals{options.arriving_bytes};
  const Time started = Clock::now();
};

}  // namespace opmux::service

// What the calls of all methods share. It outlives them.
#pragma once

#include "server/engine/engine.h"
#include "server/rpc/credentials.h"
#include "server/rpc/request_log.h"

namespace opmux::rpc {

struct Daemon {
  // The caller, by the name that it gives or else by its address, if it has the token. A refusal
  // has been logged and counted.
  absl::StatusOr<std::shared_ptr<metrics::Client>> Admit(const grpc::ServerContext& context,
                                                         metrics::Method method) const;

  Engine& engine;
  metrics::Counters& counters;
  RequestLog& log;
  const Token& token;
  int64_t max_message;
};

}  // namespace opmux::rpc

#include "server/rpc/dispatch/daemon.h"

namespace opmux::rpc {

absl::StatusOr<std::shared_ptr<metrics::Client>> Daemon::Admit(const grpc::ServerContext& context,
                                                               metrics::Method method) const {
  if (absl::Status status = token.Check(context); !status.ok()) {
    log.Record({method, metrics::Client{context.peer()}, status, status});
    return status;
  }
  const auto named = context.client_metadata().find("opmux-client");
  if (named == context.client_metadata().end()) return engine.clients().Named(context.peer());
  return engine.clients().Named({named->second.data(), named->second.size()});
}

}  // namespace opmux::rpc

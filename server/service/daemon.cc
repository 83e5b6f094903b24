#include "server/service/daemon.h"

#include "kernels/core/status.h"
#include "server/wire/describe.h"
#include "server/wire/scan.h"

namespace opmux::service {
namespace {

absl::StatusOr<v1::UnregisterOpResponse> Handle(Daemon& daemon,
                                                const v1::UnregisterOpRequest& request) {
  OPMUX_ASSIGN_OR_RETURN(const Version version, Version::Parse(request.version()));
  OPMUX_RETURN_IF_ERROR(daemon.engine.catalog().Unregister(request.name(), version));
  return v1::UnregisterOpResponse();
}

absl::StatusOr<v1::ListOpsResponse> Handle(Daemon& daemon, const v1::ListOpsRequest& request) {
  return wire::DescribeOps(*daemon.registry.snapshot(), request.name());
}

absl::StatusOr<v1::GetStatsResponse> Handle(Daemon& daemon, const v1::GetStatsRequest&) {
  v1::GetStatsResponse stats =
      wire::DescribeStats(metrics::Stats::Read(daemon.counters, daemon.engine.ReadGauges()));
  stats.set_uptime_seconds(ToSeconds(Clock::now() - daemon.started));
  return stats;
}

absl::StatusOr<v1::ResetStatsResponse> Handle(Daemon& daemon,
                                              const v1::ResetStatsRequest& request) {
  if (request.clear_caches()) daemon.engine.ClearCaches();
  daemon.counters.Reset();
  daemon.engine.clients().Reset();
  return v1::ResetStatsResponse();
}

template <class Message>
absl::StatusOr<absl::Cord> ParseAndHandle(Daemon& daemon, const absl::Cord& bytes) {
  Message request;
  OPMUX_RETURN_IF_ERROR(wire::ParseSmall(bytes, request));
  OPMUX_ASSIGN_OR_RETURN(const auto response, Handle(daemon, request));
  return absl::Cord(response.SerializeAsString());
}

}  // namespace

absl::Status Daemon::Refuse(metrics::Method method, const metrics::Client& client,
                            absl::Status status) {
  log.Record({method, client, status, status});
  return status;
}

absl::StatusOr<absl::Cord> Daemon::Answer(metrics::Method method, const metrics::Client& client,
                                          const absl::Cord& request) {
  using enum metrics::Method;
  const auto handle = method == kUnregisterOp ? ParseAndHandle<v1::UnregisterOpRequest>
                      : method == kListOps    ? ParseAndHandle<v1::ListOpsRequest>
                      : method == kGetStats   ? ParseAndHandle<v1::GetStatsRequest>
                                              : ParseAndHandle<v1::ResetStatsRequest>;
  absl::StatusOr<absl::Cord> reply = handle(*this, request);
  log.Record({method, client, reply.status(), reply.status()});
  return reply;
}

}  // namespace opmux::service

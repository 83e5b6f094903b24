// opmuxd: wires the parts together, serves until it is signalled, and drains.
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "absl/strings/str_join.h"
#include "kernels/core/status.h"
#include "kernels/plugin/plugin.h"
#include "server/flags.h"
#include "server/host/limits.h"
#include "server/host/logging.h"
#include "server/http/door.h"
#include "server/http/metrics_door.h"
#include "server/metrics/exporter.h"
#include "server/rpc/server.h"
#include "server/wire/definition_file.h"

namespace opmux {
namespace {

using host::Log;
using host::Severity;

// Before any thread starts, so that all inherit the mask and only sigwait sees these signals.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  // Under nohup it is ignored, and blocking it would undo that.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  return signals;
}

// The system's own signal for a parent's end would also come when only a thread of it ends.
void WaitForStop(const sigset_t& signals, pid_t parent) {
  const timespec pause = {0, 200'000'000};
  while (sigtimedwait(&signals, nullptr, parent != 0 ? &pause : nullptr) < 0) {
    if (parent != 0 && getppid() != parent) return;
  }
}

absl::Status AddPlugin(const std::string& path, Registry& registry) {
  const std::shared_ptr<const RegistrySnapshot> known = registry.snapshot();
  OPMUX_ASSIGN_OR_RETURN(plugin::Plugin loaded,
                         plugin::Load(path, std::bind_front(&RegistrySnapshot::Def, known.get())));
  return registry.Extend(std::move(loaded.ops), std::move(loaded.kernels));
}

// Plugins come first, so that definitions can use their ops.
absl::Status AddOwnOps(const Flags& flags, Registry& registry, Engine& engine,
                       inference::Repository& repository) {
  for (const std::string& path : flags.plugins) {
    const absl::Status status = AddPlugin(path, registry);
    if (!status.ok()) return WithContext(status, "--plugins: " + path);
  }
  if (!flags.ops_dir.empty()) {
    absl::Status status = LoadOpsDir(flags.ops_dir, wire::ReadDefinition,
                                     std::bind_front(&inference::Repository::Read, &repository),
                                     engine.catalog(), [&engine] { return engine.OpenUpload(); });
    if (status.ok()) status = repository.Check(*registry.snapshot());
    if (!status.ok()) return WithContext(status, "--ops_dir");
  }
  engine.catalog().Seal();
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<http::MetricsDoor>> ServeMetrics(const Flags& flags,
                                                                service::Daemon& daemon) {
  if (!flags.metrics) return nullptr;
  auto door = http::MetricsDoor::Open(*flags.metrics, [&daemon] {
    metrics::Gauges gauges = daemon.engine.ReadGauges();
    gauges.connections = daemon.connections.open();
    return metrics::Export(daemon.counters, gauges);
  });
  if (!door.ok()) return WithContext(door.status(), "--metrics");
  return door;
}

struct Doors {
  bool quiet() const { return grpc->quiet() && local->quiet() && http->quiet(); }

  std::unique_ptr<rpc::Server> grpc;
  std::unique_ptr<local::Door> local;
  std::unique_ptr<http::Door> http;
};

absl::StatusOr<Doors> OpenDoors(const Flags& flags, const inference::Service& protocol) {
  Doors doors;
  OPMUX_ASSIGN_OR_RETURN(doors.grpc, rpc::Server::Listen(flags.listen, protocol));
  OPMUX_ASSIGN_OR_RETURN(doors.local,
                         local::Door::Open(flags.local, doors.grpc->reach(), protocol.daemon()));
  OPMUX_ASSIGN_OR_RETURN(doors.http, http::Door::Open(flags.http, protocol));
  doors.grpc->Serve();
  return doors;
}

// Its last line tells those who read the log that the daemon is ready.
void LogDoors(const Flags& flags, const Doors& doors) {
  if (flags.service.tls.cert.empty() &&
      !(std::ranges::all_of(flags.listen, &host::Address::is_local) &&
        std::ranges::all_of(flags.http, &host::Address::is_local))) {
    Log(Severity::kWarning, "tensors and tokens cross the network in the clear; see --tls_cert");
  }
  for (const std::string& path : doors.local->paths()) {
    Log(Severity::kInfo, absl::StrCat(flags.local.takes_calls ? "local calls and " : "",
                                      "shared memory through ", path));
  }
  for (const std::string& url : doors.http->urls()) Log(Severity::kInfo, "HTTP on " + url);
  const std::vector<std::string>& addresses = doors.grpc->addresses();
  Log(Severity::kInfo,
      "listening on " + (addresses.empty() ? "nothing" : absl::StrJoin(addresses, ",")));
}

// Returns whether all accepted work was answered, and the answers sent, by the deadline.
bool Drain(Engine& engine, const Doors& doors, Time deadline) {
  doors.local->StopServing();
  doors.grpc->StopServing();
  doors.http->StopServing();
  const bool answered = engine.Drain(deadline);
  while (answered && !doors.quiet()) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return answered;
}

void Stop(Engine& engine, const Doors& doors, Duration timeout) {
  Log(Severity::kInfo, "draining");
  const Time deadline = Clock::now() + timeout;
  const bool drained = Drain(engine, doors, deadline);
  // A client that finds the port open and no local socket turns to gRPC, so the port goes first.
  doors.grpc->StopListening();
  doors.local->RemoveFiles();
  doors.http->StopListening();
  if (!drained) {
    Log(Severity::kWarning, "--drain_timeout passed with calls unanswered or replies unread");
    host::FlushLog();
    std::_Exit(0);
  }
  Log(Severity::kInfo, "stopped");
  host::FlushLog();
  // All is answered. A frozen client can still block gRPC's shutdown past any deadline.
  std::thread([until = std::min(deadline, Clock::now() + std::chrono::seconds(2))] {
    std::this_thread::sleep_until(until);
    std::_Exit(0);
  }).detach();
}

absl::Status Serve(int argc, char** argv) {
  const sigset_t stop_signals = BlockStopSignals();
  OPMUX_ASSIGN_OR_RETURN(const Flags flags, Flags::Parse(argc, argv));
  host::KeepFreedMemory();
  Registry registry;
  metrics::Counters counters;
  OPMUX_ASSIGN_OR_RETURN(const Hardware hardware,
                         Hardware::Start(flags.devices, flags.engine.threads, registry));
  Engine engine(registry, hardware.devices(), counters, flags.engine);
  inference::Repository repository;
  OPMUX_RETURN_IF_ERROR(AddOwnOps(flags, registry, engine, repository));
  OPMUX_ASSIGN_OR_RETURN(service::Token token, service::Token::Load(flags.token_file));
  service::Daemon daemon = {flags.service, std::move(token), registry, engine, counters};
  const inference::Service protocol(daemon, repository, flags.engine.batching);
  OPMUX_ASSIGN_OR_RETURN(const Doors doors, OpenDoors(flags, protocol));
  OPMUX_ASSIGN_OR_RETURN(const auto metrics_door, ServeMetrics(flags, daemon));

  Log(Severity::kInfo,
      absl::StrCat("opmuxd " OPMUX_VERSION ": ", registry.snapshot()->List().size(),
                   " ops; cpu: ", hardware.cpu->description(), "; memory budget: ",
                   FormatBytes(static_cast<double>(flags.engine.memory_budget))));
  if (metrics_door != nullptr) Log(Severity::kInfo, "metrics on " + metrics_door->url());
  LogDoors(flags, doors);

  WaitForStop(stop_signals, flags.exit_with_parent);
  Stop(engine, doors, flags.drain_timeout);
  return absl::OkStatus();
}

}  // namespace
}  // namespace opmux

int main(int argc, char** argv) {
  const absl::Status status = opmux::Serve(argc, argv);
  if (status.ok()) return 0;
  opmux::host::FlushLog();
  std::cerr << "opmuxd: " << status.message() << "\n";
  return 1;
}

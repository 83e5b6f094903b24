// opmuxd: wires the parts together, serves until it is signalled, and drains.
#include <pthread.h>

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
#include "server/metrics/exporter.h"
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
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  return signals;
}

absl::Status AddPlugin(const std::string& path, Registry& registry) {
  const std::shared_ptr<const RegistrySnapshot> known = registry.snapshot();
  OPMUX_ASSIGN_OR_RETURN(plugin::Plugin loaded,
                         plugin::Load(path, std::bind_front(&RegistrySnapshot::Def, known.get())));
  return registry.Extend(std::move(loaded.ops), std::move(loaded.kernels));
}

// Plugins come first, so that definitions can use their ops.
absl::Status AddOwnOps(const Flags& flags, Registry& registry, Engine& engine) {
  for (const std::string& path : flags.plugins) {
    const absl::Status status = AddPlugin(path, registry);
    if (!status.ok()) return WithContext(status, "--plugins: " + path);
  }
  if (!flags.ops_dir.empty()) {
    const absl::Status status = LoadOpsDir(flags.ops_dir, wire::ReadDefinition, engine.catalog(),
                                           [&engine] { return engine.OpenUpload(); });
    if (!status.ok()) return WithContext(status, "--ops_dir");
  }
  engine.catalog().Seal();
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<metrics::Exporter>> StartExporter(const Flags& flags,
                                                                 service::Daemon& daemon) {
  if (!flags.metrics) return nullptr;
  // The exporter would hide why it cannot bind.
  if (const absl::Status free = flags.metrics->Listen().status(); !free.ok()) {
    return WithContext(free, "--metrics");
  }
  return metrics::Exporter::Start(flags.metrics->ToNumericString(), daemon.counters, [&] {
    metrics::Gauges gauges = daemon.engine.ReadGauges();
    gauges.connections = daemon.connections.open();
    return gauges;
  });
}

// Returns whether all accepted work was answered, and the answers sent, by the deadline.
bool Drain(Engine& engine, rpc::Server& server, local::Door& door, Time deadline) {
  door.StopServing();
  server.StopServing();
  const bool answered = engine.Drain(deadline);
  while (answered && !(server.quiet() && door.quiet())) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return answered;
}

void Stop(Engine& engine, rpc::Server& server, local::Door& door, Duration timeout) {
  Log(Severity::kInfo, "draining");
  const Time deadline = Clock::now() + timeout;
  const bool drained = Drain(engine, server, door, deadline);
  // A client that finds the port open and no local socket turns to gRPC, so the port goes first.
  server.StopListening();
  door.RemoveFiles();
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
  OPMUX_RETURN_IF_ERROR(AddOwnOps(flags, registry, engine));
  OPMUX_ASSIGN_OR_RETURN(service::Token token, service::Token::Load(flags.token_file));
  service::Daemon daemon = {flags.service, std::move(token), registry, engine, counters};
  OPMUX_ASSIGN_OR_RETURN(const auto server, rpc::Server::Listen(flags.server, daemon));
  OPMUX_ASSIGN_OR_RETURN(const auto door, local::Door::Open(flags.local, server->reach(), daemon));
  server->Serve();
  OPMUX_ASSIGN_OR_RETURN(const auto exporter, StartExporter(flags, daemon));

  Log(Severity::kInfo,
      absl::StrCat("opmuxd " OPMUX_VERSION ": ", registry.snapshot()->List().size(),
                   " ops; cpu: ", hardware.cpu->description(), "; memory budget: ",
                   FormatBytes(static_cast<double>(flags.engine.memory_budget))));
  if (exporter != nullptr) {
    Log(Severity::kInfo,
        absl::StrCat("metrics on http://", flags.metrics->ToString(exporter->port()), "/metrics"));
  }
  if (flags.server.tls.cert.empty() &&
      !std::ranges::all_of(flags.server.listen, &host::Address::is_local)) {
    Log(Severity::kWarning, "tensors and tokens cross the network in the clear; see --tls_cert");
  }
  for (const std::string& path : door->paths()) {
    Log(Severity::kInfo, absl::StrCat(flags.local.takes_calls ? "local calls and " : "",
                                      "shared memory through ", path));
  }
  Log(Severity::kInfo,
      absl::StrCat("listening on ", server->addresses().empty()
                                        ? "nothing"
                                        : absl::StrJoin(server->addresses(), ",")));

  int received = 0;
  sigwait(&stop_signals, &received);
  Stop(engine, *server, *door, flags.drain_timeout);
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

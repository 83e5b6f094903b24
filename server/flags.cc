#include "server/flags.h"

#include <unistd.h>

#include <charconv>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/reflection.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/time/time.h"
#include "kernels/core/status.h"
#include "server/host/flag_support.h"
#include "server/host/limits.h"
#include "server/host/logging.h"

using opmux::host::ByteSize;

ABSL_FLAG(std::vector<std::string>, listen, {"127.0.0.1:7470"},
          "Where to serve gRPC: a list of host:port and unix:path.");
ABSL_FLAG(std::vector<std::string>, http, {},
          "Where to serve the Open Inference Protocol over HTTP, as for --listen.");
ABSL_FLAG(std::string, metrics, "127.0.0.1:7471", "Where to serve /metrics; empty turns it off.");
ABSL_FLAG(std::string, memory_socket, "auto",
          "A Unix socket for local calls and shared memory, besides the one that this user's "
          "clients find by themselves. auto is only that one; empty is neither.");
ABSL_FLAG(std::string, local_calls, "auto",
          "Whether the local sockets take calls: true, false or auto. auto is false where that "
          "would get around client certificates.");
ABSL_FLAG(int64_t, max_regions, 4096, "The most regions of shared memory, of all clients.");
ABSL_FLAG(ByteSize, max_shared_memory, {}, "Their most bytes; 0 is the machine's RAM.");
ABSL_FLAG(std::string, ops_dir, "",
          "A folder of ONNX models and composite ops, or a Triton model repository.");
ABSL_FLAG(std::vector<std::string>, plugins, {},
          "A list of shared libraries with ops and kernels.");
ABSL_FLAG(absl::Duration, keepalive, absl::Minutes(1),
          "A client that is silent this long is pinged, and dropped after as long again.");
ABSL_FLAG(std::string, socket_mode, "0660", "The permissions of Unix sockets, in octal.");
ABSL_FLAG(std::string, tls_cert, "", "The certificate chain, in PEM, that turns TLS on for TCP.");
ABSL_FLAG(std::string, tls_key, "", "Its private key.");
ABSL_FLAG(std::string, tls_client_ca, "", "Clients need a certificate that one of these signed.");
ABSL_FLAG(std::string, token_file, "", "Calls need the bearer token in this file.");
ABSL_FLAG(int64_t, max_connections, 4096, "The most connections for calls.");
ABSL_FLAG(absl::Duration, max_connection_age, absl::ZeroDuration(),
          "Clients connect afresh after this long, and so find new replicas; 0 is never.");
ABSL_FLAG(absl::Duration, slow_request, absl::Seconds(1),
          "A batch that takes this long is logged.");
ABSL_FLAG(bool, insecure, false,
          "Allows --listen and --http beyond loopback, where anyone may then call.");
ABSL_FLAG(int, threads, 0, "Threads for kernels; 0 is the CPUs that affinity and cgroups allow.");
ABSL_FLAG(std::vector<std::string>, devices, {"auto"}, "auto, or a list of cpu, cuda and opencl.");
ABSL_FLAG(std::string, cpu_target, "auto", "auto, scalar, sse4, avx2 or avx512.");
ABSL_FLAG(ByteSize, memory_budget, {}, "Memory for batches; 0 is half the cgroup limit or RAM.");
ABSL_FLAG(ByteSize, gpu_memory_budget, {}, "Memory on each GPU; 0 is a quarter of the card.");
ABSL_FLAG(ByteSize, max_message, {256 << 20}, "The largest request or reply.");
ABSL_FLAG(int64_t, max_queued, 10000, "The most batches that may wait.");
ABSL_FLAG(std::string, batch_preset, "default",
          "default, small_ops, large_ops or disabled; the other --batch flags override it.");
ABSL_FLAG(bool, batch_enabled, true,
          "Stacks calls of a model; groups small requests and like steps.");
ABSL_FLAG(int, batch_min_size, 4, "The ops that a group may wait for on an idle device.");
ABSL_FLAG(int, batch_max_size, 32, "A group closes at this many ops.");
ABSL_FLAG(int64_t, batch_max_rows, 128, "The most rows in a stack of calls of one model.");
ABSL_FLAG(absl::Duration, batch_window, absl::Microseconds(100), "The longest wait in a group.");
ABSL_FLAG(int64_t, batch_small_elements, 1000, "A tensor is small below this many elements.");
ABSL_FLAG(bool, batch_parallel, true, "Lets threads share a group's launch.");
ABSL_FLAG(bool, batch_adaptive, true, "Waits for a group only when that is likely to pay.");
ABSL_FLAG(absl::Duration, drain_timeout, absl::Seconds(30),
          "The longest wait for work on SIGTERM.");
ABSL_FLAG(int, exit_with_parent, 0,
          "The id of the parent process. The daemon drains and ends when that has ended.");
ABSL_FLAG(std::string, log_level, "info", "debug, info, warn, error or off.");
ABSL_FLAG(std::string, log_format, "text", "text or json.");

namespace opmux {
namespace {

bool DefinedHere(absl::string_view file) { return absl::EndsWith(file, "server/flags.cc"); }

absl::Status ParseArguments(std::vector<std::string> arguments) {
  std::vector<char*> argv;
  argv.reserve(arguments.size());
  for (std::string& argument : arguments) argv.push_back(argument.data());
  const std::vector<char*> rest =
      absl::ParseCommandLine(static_cast<int>(argv.size()), argv.data());
  if (rest.size() <= 1) return absl::OkStatus();
  return Invalid("unexpected argument ", Quote(rest[1]), "; flags are written --name=value");
}

// The preset supplies the other batch flags' defaults, so all are parsed again on top of it.
absl::Status ParseAll(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "runs tensor ops for other processes.\nEach flag also has a variable, such as "
      "OPMUX_BATCH_WINDOW, and --flagfile reads flags from a file.");
  absl::SetFlagsUsageConfig({.contains_help_flags = DefinedHere,
                             .version_string = [] { return "opmuxd " OPMUX_VERSION "\n"; },
                             .normalize_filename =
                                 [](absl::string_view file) {
                                   return std::string(DefinedHere(file) ? "server/flags.cc" : file);
                                 }});
  std::vector<std::string> names = {"flagfile"};
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (DefinedHere(flag->Filename())) names.emplace_back(name);
  }
  OPMUX_ASSIGN_OR_RETURN(const auto arguments, host::GatherArguments({argv, argv + argc}, names));
  OPMUX_RETURN_IF_ERROR(ParseArguments(arguments));
  const absl::StatusOr<BatcherOptions> preset =
      BatcherOptions::Preset(absl::GetFlag(FLAGS_batch_preset));
  if (!preset.ok()) return WithContext(preset.status(), "--batch_preset");
  absl::SetFlag(&FLAGS_batch_enabled, preset->enabled);
  absl::SetFlag(&FLAGS_batch_min_size, preset->min_size);
  absl::SetFlag(&FLAGS_batch_max_size, preset->max_size);
  absl::SetFlag(&FLAGS_batch_window, absl::FromChrono(preset->window));
  absl::SetFlag(&FLAGS_batch_small_elements, preset->small_elements);
  absl::SetFlag(&FLAGS_batch_parallel, preset->parallel);
  return ParseArguments(arguments);
}

absl::Status CheckRange(absl::string_view flag, int64_t value, int64_t low, int64_t high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return Invalid(flag, " is ", value, ", but must be from ", low, " to ", high);
}

absl::StatusOr<Duration> ReadDuration(const absl::Flag<absl::Duration>& flag,
                                      absl::Duration least = absl::ZeroDuration()) {
  const absl::Duration value = absl::GetFlag(flag);
  if (value >= least && value <= absl::Hours(24)) return absl::ToChronoNanoseconds(value);
  return Invalid("--", absl::GetFlagReflectionHandle(flag).Name(), " must be from ",
                 absl::FormatDuration(least), " to 24h");
}

absl::StatusOr<EngineOptions> ReadEngineOptions() {
  const host::Limits limits = host::Limits::OfMachine().WithinCgroups();
  EngineOptions options = {
      .threads = absl::GetFlag(FLAGS_threads),
      .memory_budget = absl::GetFlag(FLAGS_memory_budget).bytes,
      .max_queued = absl::GetFlag(FLAGS_max_queued),
      .batching = {.min_size = absl::GetFlag(FLAGS_batch_min_size),
                   .max_size = absl::GetFlag(FLAGS_batch_max_size),
                   .window = absl::ToChronoNanoseconds(absl::GetFlag(FLAGS_batch_window)),
                   .small_elements = absl::GetFlag(FLAGS_batch_small_elements),
                   .parallel = absl::GetFlag(FLAGS_batch_parallel),
                   .enabled = absl::GetFlag(FLAGS_batch_enabled),
                   .adaptive = absl::GetFlag(FLAGS_batch_adaptive),
                   .max_rows = absl::GetFlag(FLAGS_batch_max_rows)}};
  if (options.threads == 0) options.threads = limits.cpus;
  if (options.memory_budget == 0) options.memory_budget = limits.memory_bytes / 2;
  OPMUX_RETURN_IF_ERROR(CheckRange("--threads", options.threads, 1, 1024));
  OPMUX_RETURN_IF_ERROR(CheckRange("--max_queued", options.max_queued, 1, INT32_MAX));
  if (options.memory_budget < 64 << 10) return Invalid("--memory_budget must be 64KiB or more");
  OPMUX_RETURN_IF_ERROR(options.batching.Check());
  return options;
}

absl::StatusOr<local::DoorOptions> ReadDoorOptions(const Flags& flags) {
  const int64_t regions = absl::GetFlag(FLAGS_max_regions);
  const int64_t bytes = absl::GetFlag(FLAGS_max_shared_memory).bytes;
  const int64_t budget = flags.engine.memory_budget;
  const std::string path = absl::GetFlag(FLAGS_memory_socket);
  OPMUX_RETURN_IF_ERROR(CheckRange("--max_regions", regions, 1, 32768));
  // With a token, a Unix listener already lets in those who have no certificate.
  bool takes_calls =
      flags.service.tls.client_ca.empty() ||
      (!flags.token_file.empty() && std::ranges::any_of(flags.listen, &host::Address::is_unix));
  if (const std::string text = absl::GetFlag(FLAGS_local_calls);
      text != "auto" && !absl::SimpleAtob(text, &takes_calls)) {
    return Invalid("--local_calls is ", Quote(text), ", but must be true, false or auto");
  }
  local::DoorOptions options = {
      .default_sockets = !path.empty() && takes_calls,
      .takes_calls = takes_calls,
      // Each region keeps a connection open, and calls need descriptors too.
      .sharing = {std::min(regions, host::RaiseDescriptorLimit() / 2),
                  bytes > 0 ? bytes : host::Limits::OfMachine().memory_bytes, budget}};
  if (path.empty() || path == "auto") return options;
  absl::StatusOr<host::Address> address =
      host::Address::Parse(absl::StartsWith(path, "unix:") ? path : "unix:" + path);
  if (!address.ok()) return WithContext(address.status(), "--memory_socket");
  options.socket = *std::move(address);
  return options;
}

absl::StatusOr<service::Options> ReadServiceOptions(const EngineOptions& engine) {
  service::Options options = {.max_message = absl::GetFlag(FLAGS_max_message).bytes,
                              .network_threads = std::clamp(engine.threads / 4, 1, 8),
                              .tls = {absl::GetFlag(FLAGS_tls_cert), absl::GetFlag(FLAGS_tls_key),
                                      absl::GetFlag(FLAGS_tls_client_ca)}};
  OPMUX_RETURN_IF_ERROR(
      CheckRange("--max_message, in bytes,", options.max_message, 1024, INT32_MAX));
  options.arriving_bytes = std::max(options.max_message * 5, engine.memory_budget) / 4;
  if (absl::GetFlag(FLAGS_max_connection_age) != absl::ZeroDuration()) {
    OPMUX_ASSIGN_OR_RETURN(options.max_connection_age,
                           ReadDuration(FLAGS_max_connection_age, absl::Seconds(1)));
  }
  OPMUX_ASSIGN_OR_RETURN(options.keepalive, ReadDuration(FLAGS_keepalive, absl::Seconds(1)));
  OPMUX_ASSIGN_OR_RETURN(options.slow_request, ReadDuration(FLAGS_slow_request));
  const int64_t connections = absl::GetFlag(FLAGS_max_connections);
  OPMUX_RETURN_IF_ERROR(CheckRange("--max_connections", connections, 1, 65536));
  options.max_connections = std::min(connections, host::RaiseDescriptorLimit() / 4);
  const std::string mode = absl::GetFlag(FLAGS_socket_mode);
  const char* end = mode.data() + mode.size();
  if (mode.empty() || mode.size() > 4 ||
      std::from_chars(mode.data(), end, options.socket_mode, 8).ptr != end ||
      (options.socket_mode & ~0777) != 0) {
    return Invalid("--socket_mode: ", Quote(mode), " is not an octal mode such as 0660");
  }
  return options;
}

absl::StatusOr<std::vector<host::Address>> ReadAddresses(
    const absl::Flag<std::vector<std::string>>& flag, const Flags& flags) {
  const std::string name = absl::StrCat("--", absl::GetFlagReflectionHandle(flag).Name());
  const bool guarded = !flags.token_file.empty() || !flags.service.tls.client_ca.empty();
  std::vector<host::Address> addresses;
  for (const std::string& entry : absl::GetFlag(flag)) {
    const absl::string_view text = absl::StripAsciiWhitespace(entry);
    if (text.empty()) continue;
    absl::StatusOr<host::Address> address = host::Address::Parse(text);
    if (!address.ok()) return WithContext(address.status(), name);
    if (!address->is_local() && !guarded && !absl::GetFlag(FLAGS_insecure)) {
      return Invalid(name, ": ", text,
                     " is beyond loopback, and anyone could call; add --token_file ",
                     "or --tls_client_ca, or --insecure if the network is trusted");
    }
    addresses.push_back(*std::move(address));
  }
  return addresses;
}

}  // namespace

absl::StatusOr<Flags> Flags::Parse(int argc, char** argv) {
  OPMUX_RETURN_IF_ERROR(ParseAll(argc, argv));
  OPMUX_RETURN_IF_ERROR(
      host::SetUpLogging(absl::GetFlag(FLAGS_log_level), absl::GetFlag(FLAGS_log_format)));
  OPMUX_ASSIGN_OR_RETURN(const Duration drain_timeout, ReadDuration(FLAGS_drain_timeout));
  Flags flags = {.devices = {absl::GetFlag(FLAGS_devices), absl::GetFlag(FLAGS_cpu_target),
                             absl::GetFlag(FLAGS_gpu_memory_budget).bytes},
                 .drain_timeout = drain_timeout,
                 .exit_with_parent = absl::GetFlag(FLAGS_exit_with_parent)};
  if (flags.exit_with_parent != 0 && flags.exit_with_parent != getppid()) {
    return Invalid("--exit_with_parent: the process ", flags.exit_with_parent,
                   " is not the daemon's parent");
  }
  if (const int64_t bytes = flags.devices.gpu_memory_budget; bytes != 0 && bytes < 1 << 20) {
    return Invalid("--gpu_memory_budget must be 1MiB or more");
  }
  OPMUX_ASSIGN_OR_RETURN(flags.engine, ReadEngineOptions());
  OPMUX_ASSIGN_OR_RETURN(flags.service, ReadServiceOptions(flags.engine));
  flags.token_file = absl::GetFlag(FLAGS_token_file);
  OPMUX_ASSIGN_OR_RETURN(flags.listen, ReadAddresses(FLAGS_listen, flags));
  OPMUX_ASSIGN_OR_RETURN(flags.http, ReadAddresses(FLAGS_http, flags));
  OPMUX_ASSIGN_OR_RETURN(flags.local, ReadDoorOptions(flags));
  flags.ops_dir = absl::GetFlag(FLAGS_ops_dir);
  for (const std::string& entry : absl::GetFlag(FLAGS_plugins)) {
    const absl::string_view path = absl::StripAsciiWhitespace(entry);
    if (!path.empty()) flags.plugins.emplace_back(path);
  }
  if (const std::string text = absl::GetFlag(FLAGS_metrics); !text.empty()) {
    absl::StatusOr<host::Address> address = host::Address::Parse(text);
    if (!address.ok()) return WithContext(address.status(), "--metrics");
    if (address->is_unix()) return Invalid("--metrics takes host:port, not a Unix socket");
    flags.metrics = *std::move(address);
  }
  return flags;
}

}  // namespace opmux

#include "client/cli/admin_commands.h"

#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "client/cli/report.h"
#include "client/cli/requests.h"
#include "proto/message_file.h"

namespace opmux::cli {
namespace {

// As the protocol has it for a definition.
std::string VersionOrFirst(const std::string& version) {
  return version.empty() ? "1.0.0" : version;
}

void Confirm(const CommandContext& context, const std::string& done, const std::string& name,
             const std::string& version) {
  context.out.stream << (context.json ? FormatJsonFields({{"name", name}, {"version", version}})
                                      : done + " " + name + "@" + version + "\n");
}

absl::Status RegisterModel(const CommandContext& context, const RegisterArguments& arguments) {
  if (arguments.name.empty()) {
    return absl::InvalidArgumentError("give the model a name, as in --name vision.resnet");
  }
  ModelOptions options = {VersionOrFirst(arguments.version), "", context.options};
  std::ostream& notes = context.notes.stream;
  uint64_t shown = 0;
  options.progress = [&](uint64_t sent, uint64_t total) {
    // A log gets a line now and then, and a terminal one line that is written over.
    const uint64_t step = context.notes.terminal ? 16 << 20 : 256 << 20;
    if (sent < shown + step) return;
    shown = sent;
    notes << "sent " << (sent >> 20) << " of " << (total >> 20) << " MiB"
          << (context.notes.terminal ? "\r" : "\n") << std::flush;
  };
  const absl::StatusOr<RegisteredModel> model =
      context.client.RegisterModel(arguments.name, arguments.file, options);
  if (shown > 0 && context.notes.terminal) notes << "\x1b[K";
  if (!model.ok()) return model.status();
  Confirm(context, "registered", arguments.name, model->version);
  if (model->highest_version != model->version) {
    notes << "note: a call by name still gets " << model->highest_version << "\n";
  }
  notes << "note: the daemon loses it when it restarts; to keep it, put the file in --ops_dir\n";
  return absl::OkStatus();
}

}  // namespace

absl::Status ShowOps(const CommandContext& context, const std::string& name) {
  const absl::StatusOr<v1::ListOpsResponse> ops = context.client.ListOps(name, context.options);
  if (!ops.ok()) return ops.status();
  const auto as_text = name.empty() ? FormatOpList : FormatOpDetails;
  context.out.stream << (context.json ? FormatJson(*ops) : as_text(*ops));
  return absl::OkStatus();
}

absl::Status ShowStats(const CommandContext& context, const StatsArguments& arguments) {
  constexpr const char* kClearScreen = "\x1b[H\x1b[J";
  std::ostream& out = context.out.stream;
  for (int64_t shown = 1;; ++shown) {
    const absl::StatusOr<v1::GetStatsResponse> stats = context.client.GetStats(context.options);
    if (!stats.ok()) return stats.status();
    if (arguments.watch && !context.json)
      out << (context.out.terminal ? kClearScreen : shown > 1 ? "\n" : "");
    out << (context.json ? FormatJson(*stats) : FormatStats(*stats)) << std::flush;
    absl::Status status =
        arguments.reset ? context.client.ResetStats(false, context.options) : absl::OkStatus();
    if (!status.ok() || !arguments.watch || shown == arguments.count || !out) return status;
    std::this_thread::sleep_for(arguments.interval);
  }
}

absl::Status ShowHealth(const CommandContext& context) {
  absl::Status status = context.client.CheckHealth(context.options);
  const std::string state = status.ok() ? "SERVING" : "NOT_SERVING";
  if (context.json) {
    context.out.stream << FormatJsonFields({{"status", state}});
  } else if (status.ok()) {
    context.out.stream << state << "\n";
  }
  return status;
}

absl::Status Register(const CommandContext& context, const RegisterArguments& arguments) {
  const std::string& file = arguments.file;
  if (absl::EndsWithIgnoreCase(file, ".onnx") ||
      (!arguments.name.empty() && file != "-" && !MessageFormatOf(file))) {
    return RegisterModel(context, arguments);
  }
  if (!arguments.name.empty() || !arguments.version.empty()) {
    return absl::InvalidArgumentError(
        "--name and --version are for an ONNX file; a definition has its own");
  }
  absl::StatusOr<v1::OpDefinition> definition = ReadDefinition(file);
  if (!definition.ok()) return definition.status();
  const std::string name = definition->name();
  const std::string version = VersionOrFirst(definition->version());
  absl::Status status = context.client.RegisterOp(*std::move(definition), context.options);
  if (status.ok()) Confirm(context, "registered", name, version);
  return status;
}

absl::Status Unregister(const CommandContext& context, const std::string& op) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(op, absl::MaxSplits('@', 1));
  const std::string version = VersionOrFirst(parts.second);
  absl::Status status = context.client.UnregisterOp(parts.first, version, context.options);
  if (status.ok()) Confirm(context, "unregistered", parts.first, version);
  return status;
}

}  // namespace opmux::cli

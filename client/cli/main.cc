// opmux: the command line. Exits with 0 on success, 1 on an error and 2 on wrong usage.
#include <CLI/CLI.hpp>
#include <iostream>

#include "client/cli/report.h"
#include "client/cli/run_command.h"

namespace opmux::cli {
namespace {

template <class Response>
absl::Status Print(const absl::StatusOr<Response>& response,
                   std::string (*format)(const Response&)) {
  if (response.ok()) std::cout << format(*response);
  return response.status();
}

CLI::App& AddRun(CLI::App& app, RunArguments& arguments) {
  CLI::App& run = *app.add_subcommand("run", "Run one op");
  run.add_option("op", arguments.op, "Its name, or NAME@VERSION; its inputs follow")->required();
  run.add_option("-a,--attr", arguments.attrs, "An attribute, as NAME=VALUE")
      ->allow_extra_args(false);
  run.add_option("-o,--output", arguments.output_files, "Write an output to this .npy file")
      ->allow_extra_args(false);
  run.add_option("--dtype", arguments.dtype,
                 "Of typed inputs; by default the first file's, or f32");
  run.add_option("--device", arguments.device, "Run it on this device");
  run.add_flag("--fast", arguments.fast, "Allow approximations (ACCURACY_FAST)");
  run.add_flag("--explain", arguments.explain, "Show how it ran, on standard error");
  run.footer(
      "An input is a .npy file, 2.5, 1,2,3 or [[1,2],[3,4]]; i64:1,2 gives it a dtype.\n"
      "  opmux run add 1,2,3 4,5,6\n"
      "  opmux run tanh x.npy -o y.npy\n"
      "  opmux run sum '[[1,2],[3,4]]' -a dim=1");
  // Inputs are taken as extras, because CLI11 would split a value in brackets.
  run.allow_extras();
  return run;
}

int Main(int argc, char** argv) {
  CLI::App app("Calls an opmux daemon.", "opmux");
  app.set_version_flag("--version", "opmux " OPMUX_VERSION);
  app.require_subcommand(0, 1);
  RunArguments arguments;
  CLI::App& run = AddRun(app, arguments);
  std::string name;
  CLI::App& ops = *app.add_subcommand("ops", "List the ops, or describe one");
  ops.add_option("name", name, "The op to describe");
  bool reset = false;
  CLI::App& stats = *app.add_subcommand("stats", "Show what has run, and recommendations");
  stats.add_flag("--reset", reset, "Then zero the counts");
  CLI::App& health = *app.add_subcommand("health", "Exit with 0 if the daemon is serving");

  std::string address = DefaultAddress();
  double timeout = 0;
  for (CLI::App* command : {&app, &run, &ops, &stats, &health}) {
    command->add_option("--address", address, "host:port or unix:path; OPMUX_ADDRESS by default");
    command->add_option("--timeout", timeout, "In seconds; by default 10, and none for run")
        ->check(CLI::Range(0.0, 1e6));
  }
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty())
      throw CLI::RequiredError("One of run, ops, stats and health");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  const Client client(address);
  CallOptions options;
  if (timeout > 0 || !run) {
    options.timeout = std::chrono::nanoseconds(std::llround((timeout > 0 ? timeout : 10) * 1e9));
  }
  absl::Status status;
  if (run) {
    arguments.inputs = run.remaining();
    std::erase(arguments.inputs, "--");
    status = Run(client, options, arguments, std::cout, std::cerr);
  } else if (ops) {
    status = Print(client.ListOps(name, options), name.empty() ? FormatOpList : FormatOpDetails);
  } else if (stats) {
    status = Print(client.GetStats(options), FormatStats);
    if (status.ok() && reset) status = client.ResetStats(false, options);
  } else {
    status = client.CheckHealth(options);
    if (status.ok()) std::cout << "SERVING\n";
  }
  if (!status.ok()) std::cerr << "opmux: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace opmux::cli

int main(int argc, char** argv) {
  try {
    return opmux::cli::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "opmux: " << error.what() << "\n";
    return 1;
  }
}

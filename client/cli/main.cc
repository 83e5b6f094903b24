// opmux: the command line. Exits with 0 on success, 1 on an error and 2 on wrong usage.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/cli/admin_commands.h"
#include "client/cli/bench_command.h"
#include "client/cli/run_command.h"
#include "proto/message_file.h"
#include "proto/plain_text.h"

namespace opmux::cli {
namespace {

using std::chrono::nanoseconds;

// CLI::Range lets "nan" through.
CLI::Validator Between(double low, double high) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    if (absl::SimpleAtod(text, &value) && value >= low && value <= high) return std::string();
    return absl::StrCat("\"", text, "\" is not a number from ", low, " to ", high);
  };
  return {check, ""};
}

CLI::Option* AddSeconds(CLI::App& command, const std::string& name, nanoseconds& target,
                        double least, const std::string& help) {
  const auto set = [&target](double seconds) { target = nanoseconds(std::llround(seconds * 1e9)); };
  return command.add_option_function<double>(name, set, help)
      ->check(Between(least, 1e6))
      ->type_name("SECONDS");
}

// In the order that CLI11 takes. It would give "--name=" the next argument as its value.
std::vector<std::string> ReversedArguments(const std::vector<std::string>& given) {
  std::vector<std::string> words;
  for (const std::string& word : given) {
    const bool empty_value = word.starts_with("--") && word.find('=') == word.size() - 1;
    words.push_back(empty_value ? word.substr(0, word.size() - 1) : word);
    if (empty_value) words.emplace_back();
  }
  return {words.rbegin(), words.rend()};
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "opmux " OPMUX_VERSION);
    app_.require_subcommand(0, 1);
    AddCommonOptions(app_);
    AddRun();
    AddBatch();
    AddBench();
    AddOpCommands();
    AddStats();
    Add("health", "Exit with 0 if the daemon is serving", ShowHealth);
  }

  int Main(int argc, char** argv) {
    try {
      app_.parse(ReversedArguments({argv + 1, argv + argc}));
      if (app_.get_subcommands().empty()) throw CLI::RequiredError("A command");
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
    CallOptions options;
    if (timeout_ > nanoseconds(0)) {
      options.timeout = timeout_;
    } else if (!app_.got_subcommand("run") && !app_.got_subcommand("batch") &&
               register_.name.empty()) {
      options.timeout = std::chrono::seconds(10);
    }
    const Action& action = actions_.at(app_.get_subcommands().front());
    absl::Status status = action({.client = Client(settings_),
                                  .options = options,
                                  .json = json_,
                                  .out = {std::cout, isatty(STDOUT_FILENO) == 1},
                                  .notes = {std::cerr, isatty(STDERR_FILENO) == 1}});
    if (!std::cout.flush()) status.Update(absl::UnknownError("cannot write to standard output"));
    if (!status.ok()) std::cerr << "opmux: " << PlainText(status.message()) << "\n";
    return status.ok() ? 0 : 1;
  }

 private:
  using Action = std::function<absl::Status(const CommandContext&)>;

  CLI::App& Add(const std::string& name, const std::string& help, const Action& action) {
    CLI::App& command = *app_.add_subcommand(name, help);
    actions_[&command] = action;
    AddCommonOptions(command);
    return command;
  }

  void AddCommonOptions(CLI::App& command) {
    command.add_option("--address", settings_.address, "host:port or unix:path; or OPMUX_ADDRESS");
    command.add_option("--memory_socket", settings_.memory_socket,
                       "For calls without gRPC; or OPMUX_MEMORY_SOCKET. \"\" is none");
    command.add_option("--token_file", settings_.token_file, "Or OPMUX_TOKEN_FILE");
    command.add_option("--tls_ca", settings_.tls_ca, "Turns TLS on; or OPMUX_TLS_CA");
    command.add_option("--client_cert", settings_.client_cert, "Or OPMUX_CLIENT_CERT");
    command.add_option("--client_key", settings_.client_key, "Or OPMUX_CLIENT_KEY");
    command.add_flag("--balance", settings_.balance, "Over replicas; or OPMUX_BALANCE=1");
    AddSeconds(command, "--timeout", timeout_, 0,
               "For each call; 10, or none for run, batch and a model");
    command.add_flag("--json", json_, "Print JSON");
  }

  void AddOpOptions(CLI::App& command, const std::string& help) {
    command.add_option("op", work_.op, help)->required();
    command.add_option("-a,--attr", work_.attrs, "An attribute, as NAME=VALUE")
        ->allow_extra_args(false);
    command.add_option("--dtype", work_.dtype,
                       "Of typed inputs; by default the first file's, or f32");
    // Inputs are taken as extras, because CLI11 would split a value in brackets.
    command.allow_extras();
  }

  void TakeInputs(const CLI::App& command) {
    work_.inputs = command.remaining();
    std::erase(work_.inputs, "--");
  }

  void AddBatchOptions(CLI::App& command) {
    command.add_option("--device", work_.device, "Run it on this device");
    command.add_option("--priority", work_.priority, "From -100 to 100; higher runs first")
        ->check(Between(-100, 100));
    command.add_flag("--fast", work_.fast, "Allow approximations (ACCURACY_FAST)");
  }

  CLI::App& AddSingleCall(const std::string& name, const std::string& help) {
    CLI::App& command =
        Add(name, help, [this](const auto& context) { return Run(context, work_, run_); });
    AddBatchOptions(command);
    command.add_option("-o,--output", run_.output_files, "Write an output to this .npy file")
        ->allow_extra_args(false);
    command.add_flag("--explain", run_.explain, "Show how it ran, on standard error");
    return command;
  }

  void AddRun() {
    CLI::App& run = AddSingleCall("run", "Run one op");
    AddOpOptions(run, "Its name, or NAME@VERSION; its inputs follow");
    run.final_callback([this, &run] { TakeInputs(run); });
    run.footer(
        "An input is a .npy file, 2.5, 1,2,3 or [[1,2],[3,4]]; i64:1,2 gives it a dtype.\n"
        "  opmux run add 1,2,3 4,5,6\n"
        "  opmux run tanh x.npy -o y.npy\n"
        "  opmux run sum '[[1,2],[3,4]]' -a dim=1");
  }

  void AddBatch() {
    AddSingleCall("batch", "Run the batch in a file")
        .add_option("file", work_.file, "An ExecuteBatchRequest in JSON; - is standard input")
        ->required();
  }

  void AddBench() {
    CLI::App& bench = Add("bench", "Put load on the daemon, and measure it",
                          [this](const auto& context) { return Bench(context, work_, load_); });
    AddOpOptions(bench, "An op and its inputs, as for run, or a file, as for batch");
    AddBatchOptions(bench);
    AddSeconds(bench, "-d,--duration", load_.duration, 0.001, "How long to send; 5 by default");
    bench.add_option("-r,--rate", load_.rate, "Calls a second; by default as many as are answered")
        ->check(Between(0.001, 1e7));
    const CLI::Option* concurrency =
        bench
            .add_option("-c,--concurrency", load_.in_flight,
                        "Calls in flight; 1, or at most 256 with --rate")
            ->check(Between(1, 10000));
    bench.final_callback([this, &bench, concurrency] {
      TakeInputs(bench);
      if (load_.rate > 0 && concurrency->empty()) load_.in_flight = 256;
      if (work_.op != "-" && !MessageFormatOf(work_.op)) return;
      work_.file = std::exchange(work_.op, "");
      if (!work_.inputs.empty()) throw CLI::ExtrasError(work_.inputs);
      if (!work_.attrs.empty() || !work_.dtype.empty())
        throw CLI::ValidationError("--attr and --dtype are for an op, not a batch file");
    });
    bench.footer(
        "  opmux bench add x.npy 0.5 --concurrency 16\n"
        "  opmux bench batch.json --rate 2000 --duration 30");
  }

  void AddOpCommands() {
    Add("ops", "List the ops, or describe one", [this](const auto& context) {
      return ShowOps(context, subject_);
    }).add_option("name", subject_, "The op to describe");
    CLI::App& add = Add("register", "Add an ONNX model, or a composite op",
                        [this](const auto& context) { return Register(context, register_); });
    add.add_option("file", register_.file,
                   "An .onnx file, or an OpDefinition in JSON or text format; - is standard input")
        ->required();
    add.add_option("--name", register_.name, "The model's name, with a dot: vision.resnet");
    add.add_option("--version", register_.version, "The model's version; 1.0.0 by default");
    Add("unregister", "Remove a composite op",
        [this](const auto& context) { return Unregister(context, subject_); })
        .add_option("op", subject_, "NAME@VERSION, or NAME for 1.0.0")
        ->required();
  }

  void AddStats() {
    CLI::App& stats = Add("stats", "Show what has run, and recommendations",
                          [this](const auto& context) { return ShowStats(context, stats_); });
    stats.add_flag("--reset", stats_.reset, "Then zero the counts");
    CLI::Option* watch = stats.add_flag("--watch", stats_.watch, "Show them again and again");
    AddSeconds(stats, "--interval", stats_.interval, 0.01, "Between showings; 1 by default")
        ->needs(watch);
    stats.add_option("--count", stats_.count, "Stop after this many")
        ->check(Between(1, 1e9))
        ->needs(watch);
  }

  CLI::App app_{"Calls an opmux daemon.", "opmux"};
  std::map<const CLI::App*, Action> actions_;

  ClientSettings settings_;
  nanoseconds timeout_{0};
  bool json_ = false;
  std::string subject_;  // The one argument of ops or unregister.
  RegisterArguments register_;
  WorkArguments work_;
  RunArguments run_;
  LoadPlan load_ = {.duration = std::chrono::seconds(5)};
  StatsArguments stats_;
};

}  // namespace
}  // namespace opmux::cli

int main(int argc, char** argv) {
  try {
    return opmux::cli::CommandLine().Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "opmux: " << error.what() << "\n";
    return 1;
  }
}

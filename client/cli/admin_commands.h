// The commands that look at the daemon, or change which ops it has.
#pragma once

#include <chrono>
#include <string>

#include "client/cli/command.h"

namespace opmux::cli {

// An empty name lists all.
absl::Status ShowOps(const CommandContext& context, const std::string& name);

struct StatsArguments {
  bool reset = false;  // After each showing.
  bool watch = false;
  std::chrono::nanoseconds interval = std::chrono::seconds(1);
  int64_t count = 0;  // Of showings, when watching; 0 has no end.
};

absl::Status ShowStats(const CommandContext& context, const StatsArguments& arguments);
absl::Status ShowHealth(const CommandContext& context);

struct RegisterArguments {
  std::string file;
  std::string name;  // This and the next are for an ONNX file.
  std::string version;
};

absl::Status Register(const CommandContext& context, const RegisterArguments& arguments);

// "name" or "name@version".
absl::Status Unregister(const CommandContext& context, const std::string& op);

}  // namespace opmux::cli

// The daemon's log, on standard error through spdlog. Thread-safe once it is set up.
#pragma once

#include <variant>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace opmux::host {

// The values of --log_level and --log_format.
absl::Status SetUpLogging(absl::string_view level, absl::string_view format);

enum class Severity : uint8_t { kDebug, kInfo, kWarning, kError };

struct LogField {
  const char* name;
  std::variant<absl::string_view, double> value;  // An empty text and a 0 are left out.
};

// Old lines are dropped if the log's reader stalls. Only an error waits for it, as FlushLog does.
void Log(Severity severity, absl::string_view message, std::initializer_list<LogField> fields = {});

// Before the process ends. It waits for a second at most.
void FlushLog();

}  // namespace opmux::host

// The daemon's log, on standard error through spdlog. Thread-safe once it is set up.
#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace opmux::host {

// The values of --log_level and --log_format.
absl::Status SetUpLogging(absl::string_view level, absl::string_view format);

enum class Severity : uint8_t { kDebug, kInfo, kWarning, kError };

void Log(Severity severity, absl::string_view message);

}  // namespace opmux::host

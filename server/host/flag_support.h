// What the daemon's flags need beyond Abseil: sizes, variables and forgiving flag files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace opmux::host {

// "512MiB", "2G", "1.5GB" or plain bytes. K, M, G and T are powers of 1024, as in Docker, with or
// without "iB" or "B".
struct ByteSize {
  int64_t bytes = 0;
};
bool AbslParseFlag(absl::string_view text, ByteSize* size, std::string* error);
std::string AbslUnparseFlag(ByteSize size);

// The arguments for absl::ParseCommandLine, in rising precedence: OPMUX_NAME variables as flags,
// then the command line, with each --flagfile replaced by its lines. `names` are the flags that
// have a variable.
absl::StatusOr<std::vector<std::string>> GatherArguments(const std::vector<std::string>& argv,
                                                         const std::vector<std::string>& names);

}  // namespace opmux::host

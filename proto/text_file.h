// Reads the text files that people write for opmux: flags, batches and definitions.
#pragma once

#include <istream>
#include <string>

#include "absl/status/statusor.h"

namespace opmux {

// The text is UTF-8. It comes back without a byte-order mark, and with "\n" for every line end. An
// error does not name the file.
absl::StatusOr<std::string> ReadText(std::istream& input);

}  // namespace opmux

#include "proto/text_file.h"

#include <cstring>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace opmux {

absl::StatusOr<std::string> ReadText(std::istream& input) {
  input.peek();  // A folder opens, and fails only when it is read.
  if (input.fail()) {
    return absl::InvalidArgumentError(absl::StrCat("it cannot be read: ", std::strerror(errno)));
  }
  const std::string bytes = (std::ostringstream() << input.rdbuf()).str();
  if (absl::StrContains(bytes, '\0')) {
    return absl::InvalidArgumentError("it is not text in UTF-8: it has NUL bytes, as UTF-16 does");
  }
  return absl::StrReplaceAll(absl::StripPrefix(bytes, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace opmux

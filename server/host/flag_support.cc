#include "server/host/flag_support.h"

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/core/status.h"
#include "proto/text_file.h"

namespace opmux::host {
namespace {

using Arguments = std::vector<std::string>;

absl::Status Append(const Arguments& given, int depth, Arguments& out);

// Abseil's own reader would keep a byte-order mark or a carriage return as part of a flag.
absl::Status AppendFile(const std::string& path, int depth, Arguments& out) {
  if (depth > 8) return Invalid("--flagfile: ", path, " includes itself");
  std::ifstream file(path);
  const absl::StatusOr<std::string> content = ReadText(file);
  if (!content.ok()) return WithContext(content.status(), "--flagfile: " + path);
  Arguments lines;
  int number = 0;
  for (const absl::string_view text : absl::StrSplit(*content, '\n')) {
    // Files that were joined with cat may each begin with a byte-order mark.
    const absl::string_view line =
        absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
    ++number;
    if (line.empty() || line[0] == '#') continue;
    if (line[0] != '-') {
      return Invalid("--flagfile: line ", number, " of ", path, " is not --flag=value");
    }
    lines.emplace_back(line);
  }
  return Append(lines, depth + 1, out);
}

absl::Status Append(const Arguments& given, int depth, Arguments& out) {
  for (size_t i = 0; i < given.size(); ++i) {
    absl::string_view paths = given[i];
    if (paths == "--flagfile" && i + 1 < given.size()) {
      paths = given[++i];
    } else if (!absl::ConsumePrefix(&paths, "--flagfile=")) {
      out.push_back(given[i]);
      continue;
    }
    for (const absl::string_view path : absl::StrSplit(paths, ',', absl::SkipEmpty())) {
      OPMUX_RETURN_IF_ERROR(AppendFile(std::string(path), depth, out));
    }
  }
  return absl::OkStatus();
}

}  // namespace

bool AbslParseFlag(absl::string_view text, ByteSize* size, std::string* error) {
  double number = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), number);
  const std::string suffix =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(end - text.begin())));
  absl::string_view unit = absl::StripSuffix(suffix, "b");
  const size_t power = unit.empty() ? 0 : absl::string_view("kmgt").find(unit[0]) + 1;
  if (power > 0) unit = absl::StripPrefix(unit.substr(1), "i");
  number = std::ldexp(number, 10 * static_cast<int>(power));
  if (failure != std::errc() || !unit.empty() || !(number >= 0 && number <= 0x1p60)) {
    *error = "use a size such as 512MiB or 2G";
    return false;
  }
  size->bytes = static_cast<int64_t>(number);
  return true;
}

std::string AbslUnparseFlag(ByteSize size) {
  constexpr int64_t kMiB = 1 << 20;
  return size.bytes > 0 && size.bytes % kMiB == 0 ? absl::StrCat(size.bytes / kMiB, "MiB")
                                                  : absl::StrCat(size.bytes);
}

absl::StatusOr<Arguments> GatherArguments(const Arguments& argv, const Arguments& names) {
  Arguments given;
  for (const std::string& name : names) {
    if (const char* value = std::getenv(("OPMUX_" + absl::AsciiStrToUpper(name)).c_str())) {
      given.push_back(absl::StrCat("--", name, "=", value));
    }
  }
  given.insert(given.end(), argv.begin() + 1, argv.end());
  Arguments out = {argv.front()};
  OPMUX_RETURN_IF_ERROR(Append(given, 0, out));
  return out;
}

}  // namespace opmux::host

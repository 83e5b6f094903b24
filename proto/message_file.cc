#include "proto/message_file.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/text_file.h"

namespace opmux {
namespace {

namespace pb = google::protobuf;

absl::Status At(int64_t line, int64_t column, absl::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat("line ", line, ", column ", column, ": ", cause));
}

absl::Status ParseText(absl::string_view text, pb::Message& message) {
  struct FirstError : pb::io::ErrorCollector {
    void AddError(int line, int column, const std::string& cause) override {
      status.Update(At(line + 1, column + 1, cause));
    }
    absl::Status status;
  } errors;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.SetRecursionLimit(32);
  if (!parser.ParseFromString(std::string(text), &message))
    errors.status.Update(absl::InvalidArgumentError("it is malformed"));
  return errors.status;
}

// The first line of the parser's complaint, or nothing.
std::string JsonComplaint(absl::string_view text, pb::Message& message) {
  const auto status = pb::util::JsonStringToMessage({text.data(), text.size()}, &message);
  const std::string cause(status.message());
  return status.ok() ? "" : std::string(absl::StripPrefix(cause.substr(0, cause.find('\n')), ": "));
}

// A beginning of a JSON text that ends with a value, and the brackets that would close it.
struct Beginning {
  size_t size;
  std::string closing;
};

std::vector<Beginning> Beginnings(absl::string_view text) {
  constexpr size_t kDeepest = 32;
  std::vector<Beginning> beginnings;
  std::string closing;
  bool quoted = false;
  for (size_t i = 0; i < text.size() && closing.size() < kDeepest; ++i) {
    const char c = text[i];
    if (quoted && c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == '{' || c == '[') closing.insert(closing.begin(), c == '{' ? '}' : ']');
    if (c == '}' || c == ']') beginnings.push_back({i + 1, closing.erase(0, 1)});
    if (c == ',') beginnings.push_back({i, closing});
  }
  return beginnings;
}

// Tensors typed by hand often have these two mistakes. `place` is the text at the fault.
absl::string_view Advice(absl::string_view complaint, absl::string_view place) {
  if (absl::StrContains(complaint, "opmux.v1.Dtype")) return R"( (write it like "DTYPE_F32"))";
  if (absl::StartsWith(complaint, "Unexpected token") &&
      (absl::StrContains(place, "NaN") || absl::StrContains(place, "Infinity"))) {
    return R"( (put "NaN", "Infinity" and "-Infinity" in quotes))";
  }
  return "";
}

// The parser gives no position, so this finds the longest beginning that does not draw the
// complaint.
absl::Status ParseJson(absl::string_view text, pb::Message& message) {
  const std::string complaint = JsonComplaint(text, message);
  if (complaint.empty()) return absl::OkStatus();
  const std::vector<Beginning> beginnings = Beginnings(text);
  const auto faulty = std::ranges::partition_point(beginnings, [&](const Beginning& each) {
    return JsonComplaint(absl::StrCat(text.substr(0, each.size), each.closing), message) !=
           complaint;
  });
  const size_t sound = faulty == beginnings.begin() ? 0 : std::prev(faulty)->size;
  const absl::string_view before = text.substr(0, text.find_first_not_of(",{ \t\r\n", sound));
  const absl::string_view place = text.substr(
      before.size(), faulty == beginnings.end() ? text.size() : faulty->size - before.size());
  return At(
      std::ranges::count(before, '\n') + 1,
      static_cast<int64_t>(before.size() - before.rfind('\n')),
      absl::StrCat(complaint, Advice(complaint, place), " [at: ",
                   absl::CHexEscape(place.substr(0, std::min<size_t>(place.find('\n'), 24))), "]"));
}

}  // namespace

std::optional<MessageFormat> MessageFormatOf(const std::filesystem::path& path) {
  const std::string type = absl::AsciiStrToLower(path.extension().string());
  if (type == ".json") return MessageFormat::kJson;
  if (type == ".txtpb" || type == ".textproto" || type == ".pbtxt") return MessageFormat::kText;
  return std::nullopt;
}

absl::Status ReadMessage(std::istream& input, MessageFormat format, pb::Message& message) {
  const absl::StatusOr<std::string> text = ReadText(input);
  if (!text.ok()) return text.status();
  if (absl::StripAsciiWhitespace(*text).empty()) return absl::InvalidArgumentError(kEmptyFile);
  return format == MessageFormat::kJson ? ParseJson(*text, message) : ParseText(*text, message);
}

absl::Status ReadMessage(const std::filesystem::path& path, MessageFormat format,
                         pb::Message& message) {
  std::ifstream file(path, std::ios::binary);
  return ReadMessage(file, format, message);
}

}  // namespace opmux

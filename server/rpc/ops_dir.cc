#include "server/rpc/ops_dir.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include <cstring>
#include <fstream>
#include <list>
#include <set>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "kernels/core/status.h"
#include "server/host/logging.h"
#include "server/rpc/decode.h"

namespace opmux::rpc {
namespace {

namespace fs = std::filesystem;
namespace pb = google::protobuf;

absl::Status At(int64_t line, int64_t column, absl::string_view message) {
  return Invalid("line ", line, ", column ", column, ": ", message);
}

absl::Status ParseText(absl::string_view text, v1::OpDefinition& definition) {
  struct FirstError : pb::io::ErrorCollector {
    void AddError(int line, int column, const std::string& message) override {
      status.Update(At(line + 1, column + 1, message));
    }
    absl::Status status;
  } errors;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.SetRecursionLimit(32);
  if (!parser.ParseFromString(std::string(text), &definition))
    errors.status.Update(Invalid("malformed"));
  return errors.status;
}

// The first line of the parser's complaint, or nothing.
std::string JsonComplaint(absl::string_view text, v1::OpDefinition& definition) {
  const auto status = pb::util::JsonStringToMessage({text.data(), text.size()}, &definition);
  const std::string message(status.message());
  return status.ok() ? ""
                     : std::string(absl::StripPrefix(message.substr(0, message.find('\n')), ": "));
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

// The parser gives no position, so this finds the longest beginning that does not draw the
// complaint.
absl::Status ParseJson(absl::string_view text, v1::OpDefinition& definition) {
  const std::string complaint = JsonComplaint(text, definition);
  if (complaint.empty()) return absl::OkStatus();
  const std::vector<Beginning> beginnings = Beginnings(text);
  const auto faulty = std::ranges::partition_point(beginnings, [&](const Beginning& each) {
    return JsonComplaint(absl::StrCat(text.substr(0, each.size), each.closing), definition) !=
           complaint;
  });
  const size_t sound = faulty == beginnings.begin() ? 0 : std::prev(faulty)->size;
  const absl::string_view before = text.substr(0, text.find_first_not_of(",{ \t\r\n", sound));
  return At(std::ranges::count(before, '\n') + 1,
            static_cast<int64_t>(before.size() - before.rfind('\n')), complaint);
}

struct File {
  fs::path path;
  v1::OpDefinition wire;
  Definition definition;
};

absl::Status Read(File& file, bool json) {
  std::ifstream stream(file.path, std::ios::binary);
  if (!stream) return Invalid("it cannot be read: ", std::strerror(errno));
  const std::string bytes = (std::ostringstream() << stream.rdbuf()).str();
  if (absl::StrContains(bytes, '\0')) return Invalid("it is not text in UTF-8; save it as that");
  const absl::string_view text = absl::StripPrefix(bytes, "\xEF\xBB\xBF");
  if (absl::StripAsciiWhitespace(text).empty()) return Invalid("it is empty");
  OPMUX_RETURN_IF_ERROR(json ? ParseJson(text, file.wire) : ParseText(text, file.wire));
  OPMUX_ASSIGN_OR_RETURN(file.definition, Decode(file.wire, Regions()));
  return absl::OkStatus();
}

absl::StatusOr<std::list<File>> ReadAll(const fs::path& folder) {
  std::error_code error;
  const std::set<fs::path> paths(fs::directory_iterator(folder, error), {});
  if (error) return Invalid(folder.string(), ": ", error.message());
  std::list<File> files;
  for (const fs::path& path : paths) {
    const std::string type = absl::AsciiStrToLower(path.extension().string());
    if (path.filename().string().starts_with('.')) continue;
    if ((type != ".json" && type != ".txtpb" && type != ".textproto" && type != ".pbtxt") ||
        (fs::exists(path, error) && !fs::is_regular_file(path, error))) {
      host::Log(host::Severity::kWarning,
                absl::StrCat("--ops_dir: ", path.string(), " is left out; a definition is a file ",
                             "that ends in .json, .txtpb, .textproto or .pbtxt"));
      continue;
    }
    const absl::Status status = Read(files.emplace_back(File{path}), type == ".json");
    if (!status.ok()) return WithContext(status, path.string());
  }
  return files;
}

// Whether `other` could be what one of the body's ops means. For its own name, only an earlier
// version can.
bool Uses(const Definition& user, const Definition& other) {
  return std::ranges::any_of(user.body, [&](const NamedOp& op) {
    if (op.name != other.name || (op.name == user.name && other.version >= user.version))
      return false;
    const absl::StatusOr<VersionSpec> spec = VersionSpec::Parse(op.version);
    return spec.ok() && spec->Accepts(other.version);
  });
}

}  // namespace

absl::Status LoadOpsDir(const fs::path& folder, Catalog& catalog) {
  OPMUX_ASSIGN_OR_RETURN(std::list<File> files, ReadAll(folder));
  files.sort(
      [](const File& a, const File& b) { return a.definition.version < b.definition.version; });
  const auto first_used_by = [&](const File& user) {
    return std::ranges::find_if(
        files, [&](const File& other) { return Uses(user.definition, other.definition); });
  };
  while (!files.empty()) {
    auto next = files.begin();
    for (size_t steps = 0; first_used_by(*next) != files.end(); next = first_used_by(*next)) {
      if (++steps <= files.size()) continue;
      return Invalid(next->path.string(), ": ", next->definition.Id(), " uses itself, through ",
                     first_used_by(*next)->path.string());
    }
    if (const absl::Status status = catalog.Register(next->definition); !status.ok()) {
      return WithContext(status, next->path.string());
    }
    files.erase(next);
  }
  return absl::OkStatus();
}

}  // namespace opmux::rpc

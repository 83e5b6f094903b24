#include "server/rpc/ops_dir.h"

#include <list>
#include <set>

#include "kernels/core/status.h"
#include "proto/message_file.h"
#include "server/host/logging.h"
#include "server/rpc/decode.h"

namespace opmux::rpc {
namespace {

namespace fs = std::filesystem;

struct File {
  fs::path path;
  v1::OpDefinition wire;
  Definition definition;
};

absl::Status Read(File& file, MessageFormat format) {
  OPMUX_RETURN_IF_ERROR(ReadMessage(file.path, format, file.wire));
  OPMUX_ASSIGN_OR_RETURN(file.definition, Decode(file.wire, Regions()));
  return absl::OkStatus();
}

absl::StatusOr<std::list<File>> ReadAll(const fs::path& folder) {
  std::error_code error;
  const std::set<fs::path> paths(fs::directory_iterator(folder, error), {});
  if (error) return Invalid(folder.string(), ": ", error.message());
  std::list<File> files;
  for (const fs::path& path : paths) {
    const std::optional<MessageFormat> format = MessageFormatOf(path);
    if (path.filename().string().starts_with('.')) continue;
    if (!format || (fs::exists(path, error) && !fs::is_regular_file(path, error))) {
      host::Log(host::Severity::kWarning,
                absl::StrCat("--ops_dir: ", path.string(), " is left out; a definition is a file ",
                             "that ends in .json, .txtpb, .textproto or .pbtxt"));
      continue;
    }
    const absl::Status status = Read(files.emplace_back(File{path}), *format);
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

#include "server/models/ops_dir.h"

#include <list>
#include <set>

#include "kernels/core/status.h"
#include "server/host/logging.h"

namespace opmux {
namespace {

namespace fs = std::filesystem;

struct File : DefinitionFile {
  fs::path path;
};

absl::StatusOr<std::list<File>> ReadAll(const fs::path& folder, DefinitionReader read) {
  std::error_code error;
  const std::set<fs::path> paths(fs::directory_iterator(folder, error), {});
  if (error) return Invalid(folder.string(), ": ", error.message());
  std::list<File> files;
  for (const fs::path& path : paths) {
    if (path.filename().string().starts_with('.')) continue;
    const bool no_file = fs::exists(path, error) && !fs::is_regular_file(path, error);
    absl::StatusOr<std::optional<DefinitionFile>> file = std::nullopt;
    if (!no_file) file = read(path);
    if (!file.ok()) return WithContext(file.status(), path.string());
    if (file->has_value()) {
      files.push_back({**std::move(file), path});
      continue;
    }
    host::Log(host::Severity::kWarning,
              absl::StrCat("--ops_dir: ", path.string(), " is left out; a definition is a file ",
                           "that ends in .json, .txtpb, .textproto or .pbtxt"));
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

absl::Status LoadOpsDir(const fs::path& folder, DefinitionReader read, Catalog& catalog) {
  OPMUX_ASSIGN_OR_RETURN(std::list<File> files, ReadAll(folder, read));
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

}  // namespace opmux

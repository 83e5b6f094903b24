#include "server/models/ops_dir.h"

#include <list>
#include <set>

#include "absl/strings/match.h"
#include "kernels/core/status.h"
#include "proto/model_files.h"
#include "server/host/logging.h"

namespace opmux {
namespace {

namespace fs = std::filesystem;

struct File : DefinitionFile {
  fs::path path;
};

absl::Status LoadOnnx(const OnnxFile& model, ModelUpload& upload) {
  const auto& [name, version, path] = model;
  OPMUX_ASSIGN_OR_RETURN(const uint64_t size, SizeOfFile(path));
  OPMUX_ASSIGN_OR_RETURN(UploadProgress progress,
                         upload.Begin({ModelHeader::Source::kOnnx, {name, version}, size}));
  const auto append = [&](const std::string& piece) -> absl::Status {
    OPMUX_ASSIGN_OR_RETURN(
        progress, upload.Append({reinterpret_cast<const std::byte*>(piece.data()), piece.size()}));
    return absl::OkStatus();
  };
  OPMUX_RETURN_IF_ERROR(ReadInPieces(path, 0, size, progress.piece_bytes, append));
  for (const onnx::ExternalData& data : std::exchange(progress.external_data, {})) {
    OPMUX_ASSIGN_OR_RETURN(const fs::path file,
                           FindExternalData(path, data.location, data.offset + data.bytes));
    OPMUX_RETURN_IF_ERROR(
        ReadInPieces(file, data.offset, data.bytes, progress.piece_bytes, append));
  }
  return absl::OkStatus();
}

// Exporters call a model's external data "b.onnx.data" or "b.onnx_data".
bool IsModelData(const fs::path& path) {
  return path.extension() == ".data" || path.extension() == ".onnx_data";
}

// Adds the ONNX files to `models`.
absl::StatusOr<std::list<File>> ReadAll(const fs::path& folder, DefinitionReader read,
                                        SubfolderReader read_subfolder,
                                        std::vector<OnnxFile>& models) {
  std::error_code error;
  const std::set<fs::path> paths(fs::directory_iterator(folder, error), {});
  if (error) return Invalid(folder.string(), ": ", error.message());
  std::list<File> files;
  for (const fs::path& path : paths) {
    if (path.filename().string().starts_with('.') || IsModelData(path)) continue;
    if (absl::EqualsIgnoreCase(path.extension().string(), ".onnx")) {
      models.push_back({OpOfModel(path.stem().string()), Version(), path});
      continue;
    }
    if (fs::is_directory(path, error)) {
      const absl::StatusOr<std::vector<OnnxFile>> found = read_subfolder(path);
      if (!found.ok()) return WithContext(found.status(), path.string());
      models.insert(models.end(), found->begin(), found->end());
      if (!found->empty()) continue;
    }
    const bool no_file = fs::exists(path, error) && !fs::is_regular_file(path, error);
    absl::StatusOr<std::optional<DefinitionFile>> file = std::nullopt;
    if (!no_file) file = read(path);
    if (!file.ok()) {
      const bool of_triton = path.filename() == "config.pbtxt";
      return Invalid(path.string(), ": ", file.status().message(),
                     " (it was read as an op's definition",
                     of_triton ? "; for a Triton model, name the folder above)" : ")");
    }
    if (file->has_value()) {
      files.push_back({**std::move(file), path});
      continue;
    }
    host::Log(host::Severity::kWarning,
              absl::StrCat("--ops_dir: ", path.string(), " is left out; a definition is a file ",
                           "that ends in .json, .txtpb, .textproto or .pbtxt, and a model one that "
                           "ends in .onnx, or a folder with 1/model.onnx"));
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

std::string OpOfModel(absl::string_view name) {
  return absl::StrCat(absl::StrContains(name, '.') ? "" : "models.", name);
}

absl::Status LoadOpsDir(const fs::path& folder, DefinitionReader read,
                        SubfolderReader read_subfolder, Catalog& catalog,
                        absl::FunctionRef<std::unique_ptr<ModelUpload>()> open_upload) {
  std::vector<OnnxFile> models;
  OPMUX_ASSIGN_OR_RETURN(std::list<File> files, ReadAll(folder, read, read_subfolder, models));
  for (const OnnxFile& model : models) {
    if (const absl::Status status = LoadOnnx(model, *open_upload()); !status.ok()) {
      return WithContext(status, model.path.string());
    }
  }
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

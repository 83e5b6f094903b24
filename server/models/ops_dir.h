// Registers what --ops_dir holds: its ONNX models, and then its composite ops, each after all the
// others that its body names.
#pragma once

#include <filesystem>

#include "server/models/model_upload.h"

namespace opmux {

struct DefinitionFile {
  Definition definition;
  std::shared_ptr<const void> text;  // Owns what the definition refers to.
};

// Gives nothing for a file whose name does not mark it as a definition.
using DefinitionReader =
    absl::FunctionRef<absl::StatusOr<std::optional<DefinitionFile>>(const std::filesystem::path&)>;

struct OnnxFile {
  std::string op;
  Version version;
  std::filesystem::path path;
};

// Gives nothing for a subfolder that is no model.
using SubfolderReader =
    absl::FunctionRef<absl::StatusOr<std::vector<OnnxFile>>(const std::filesystem::path&)>;

// The model "a.b" is the op a.b, and "b" is models.b.
std::string OpOfModel(absl::string_view name);

// An error names the file.
absl::Status LoadOpsDir(const std::filesystem::path& folder, DefinitionReader read,
                        SubfolderReader read_subfolder, Catalog& catalog,
                        absl::FunctionRef<std::unique_ptr<ModelUpload>()> open_upload);

}  // namespace opmux

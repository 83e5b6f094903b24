// Registers the composite ops of --ops_dir, each after all the others that its body names.
#pragma once

#include <filesystem>

#include "server/models/catalog.h"

namespace opmux {

struct DefinitionFile {
  Definition definition;
  std::shared_ptr<const void> text;  // Owns what the definition refers to.
};

// Gives nothing for a file whose name does not mark it as a definition.
using DefinitionReader =
    absl::FunctionRef<absl::StatusOr<std::optional<DefinitionFile>>(const std::filesystem::path&)>;

// An error names the file.
absl::Status LoadOpsDir(const std::filesystem::path& folder, DefinitionReader read,
                        Catalog& catalog);

}  // namespace opmux

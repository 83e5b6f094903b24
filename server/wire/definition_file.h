// Reads the definition of a composite op from a file: one OpDefinition, as JSON or text format.
#pragma once

#include "server/models/ops_dir.h"

namespace opmux::wire {

// A DefinitionReader. An error gives the place in the file.
absl::StatusOr<std::optional<DefinitionFile>> ReadDefinition(const std::filesystem::path& path);

}  // namespace opmux::wire

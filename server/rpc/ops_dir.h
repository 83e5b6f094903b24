// Loads the composite ops of --ops_dir: one OpDefinition in each file, as JSON or text format.
#pragma once

#include <filesystem>

#include "server/engine/catalog.h"

namespace opmux::rpc {

// Each is registered after all that its body names. An error names the file, and the place in it.
absl::Status LoadOpsDir(const std::filesystem::path& folder, Catalog& catalog);

}  // namespace opmux::rpc

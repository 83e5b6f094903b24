// The subfolders of --ops_dir that are models in the layout of Triton's model repository. It is
// filled at the start, and then immutable.
#pragma once

#include "server/models/ops_dir.h"

namespace inference {
class ModelConfig;
}

namespace opmux::inference {

class Repository {
 public:
  // The files of the versions to serve, or none if the folder is no model. It refuses a setting
  // that would change results, and logs those that it ignores.
  absl::StatusOr<std::vector<OnnxFile>> Read(const std::filesystem::path& folder);

  // Once the models are registered: that each configuration describes its model's tensors.
  absl::Status Check(const RegistrySnapshot& registry) const;

  // Null if that op has no config.pbtxt.
  const ::inference::ModelConfig* ConfigOf(absl::string_view op) const;

 private:
  struct Entry {
    std::filesystem::path file;
    std::shared_ptr<const ::inference::ModelConfig> config;
  };

  std::map<std::string, Entry, std::less<>> entries_;  // By the op's name.
};

}  // namespace opmux::inference

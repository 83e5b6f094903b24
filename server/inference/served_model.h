// One version of a registered op, as the inference protocol sees it. Immutable.
#pragma once

#include "server/inference/repository.h"

namespace opmux::inference {

struct ServedModel {
  // "3" is the highest version 3.x.y, "3.0.1" is just that, and "" is the highest of all.
  static absl::StatusOr<ServedModel> Find(const RegistrySnapshot& registry,
                                          const Repository& repository, absl::string_view name,
                                          absl::string_view version);

  // The indices of the outputs for a request that names none.
  std::vector<size_t> DefaultOutputs() const;

  std::shared_ptr<const RegisteredOp> op;
  const ::inference::ModelConfig* config = nullptr;  // Null without a config.pbtxt.
  std::string spec;  // The version that was asked for, as a VersionSpec.
};

// The inverse of OpOfModel.
absl::string_view ModelOfOp(absl::string_view op);

}  // namespace opmux::inference

// Gives a model other weights.
#pragma once

#include "server/models/compose.h"

namespace opmux {

// Whether the op is a model with weights of those names and types.
absl::Status CheckWeights(const RegisteredOp& model, absl::Span<const Weight> weights);

// The model with those weights in place of its own, which passed CheckWeights. It shares the rest.
SharedOp WithWeights(const RegisteredOp& model, absl::Span<const Weight> weights, Version version,
                     std::optional<Version> replaces_from);

}  // namespace opmux

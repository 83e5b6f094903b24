// The passes that rewrite a graph before it is planned. On the CPU, only match_layers and
// put_channels_last change the bits of a result, and those only within models.
#pragma once

#include "server/graph/evaluator.h"

namespace opmux {

struct Pass {
  absl::string_view name;
  absl::Status (*run)(Graph& graph, Evaluator& evaluator);
};

// In the order in which they run. They may run again on a graph that they have rewritten.
absl::Span<const Pass> AllPasses();

// The first of them, up to and with the one of that name.
absl::Span<const Pass> PassesUpTo(absl::string_view name);

}  // namespace opmux

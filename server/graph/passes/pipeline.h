// The passes that rewrite a graph before it is planned. On the CPU, none changes the bits of a
// result.
#pragma once

#include "server/graph/evaluator.h"

namespace opmux {

struct Pass {
  absl::string_view name;
  absl::Status (*run)(Graph& graph, Evaluator& evaluator);
};

// In the order in which they run. They may run again on a graph that they have rewritten.
absl::Span<const Pass> AllPasses();

}  // namespace opmux

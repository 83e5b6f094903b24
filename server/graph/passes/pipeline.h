// The passes that rewrite a graph before it is planned. None changes the bits of a result.
#pragma once

#include "server/graph/graph.h"

namespace opmux {

struct Pass {
  absl::string_view name;
  void (*run)(Graph& graph);
};

// In the order in which they run. They may run again on a graph that they have rewritten.
absl::Span<const Pass> AllPasses();

}  // namespace opmux

#include "server/graph/passes/pipeline.h"

#include <array>

#include "server/graph/passes/fold_weights.h"
#include "server/graph/passes/fuse_elementwise.h"
#include "server/graph/passes/remove_unused.h"

namespace opmux {
namespace {

template <void (*kRewrite)(Graph&)>
absl::Status Infallible(Graph& graph, Evaluator& /*evaluator*/) {
  kRewrite(graph);
  return absl::OkStatus();
}

}  // namespace

absl::Span<const Pass> AllPasses() {
  static constexpr std::array kPasses = {
      Pass{"remove_unused", Infallible<RemoveUnused>},
      Pass{"fold_weights", FoldWeights},
      // Last, since moving a node undoes its fusion.
      Pass{"fuse_elementwise", Infallible<FuseElementwise>},
  };
  return kPasses;
}

}  // namespace opmux

#include "server/graph/passes/pipeline.h"

#include <array>

#include "server/graph/passes/fold_weights.h"
#include "server/graph/passes/fuse_elementwise.h"
#include "server/graph/passes/fuse_into_products.h"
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
      // These are last, since moving a node undoes its fusion.
      Pass{"fuse_elementwise", Infallible<FuseElementwise>},
      Pass{"fuse_into_products", Infallible<FuseIntoProducts>},
  };
  return kPasses;
}

}  // namespace opmux

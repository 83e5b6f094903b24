#include "server/graph/passes/pipeline.h"

#include <array>

#include "server/graph/passes/fold_sizes.h"
#include "server/graph/passes/fold_weights.h"
#include "server/graph/passes/fuse_elementwise.h"
#include "server/graph/passes/fuse_into_products.h"
#include "server/graph/passes/hoist_elementwise.h"
#include "server/graph/passes/match_layers.h"
#include "server/graph/passes/merge_permutes.h"
#include "server/graph/passes/put_channels_last.h"
#include "server/graph/passes/remove_unused.h"

namespace opmux {
namespace {

template <void (*kRewrite)(Graph&)>
absl::Status Infallible(Graph& graph, Evaluator& /*evaluator*/) {
  kRewrite(graph);
  return absl::OkStatus();
}

// For a rewrite of models, which leaves the nodes that it has replaced.
template <void (*kRewrite)(Graph&)>
absl::Status Tidied(Graph& graph, Evaluator& /*evaluator*/) {
  if (!graph.has_models) return absl::OkStatus();
  kRewrite(graph);
  RemoveUnused(graph);
  return absl::OkStatus();
}

}  // namespace

absl::Span<const Pass> AllPasses() {
  static constexpr std::array kPasses = {
      Pass{"remove_unused", Infallible<RemoveUnused>},
      Pass{"fold_weights", FoldWeights},
      Pass{"fold_sizes", FoldSizes},
      Pass{"match_layers", Tidied<MatchLayers>},
      Pass{"put_channels_last", Tidied<PutChannelsLast>},
      Pass{"hoist_elementwise", Tidied<HoistElementwise>},
      Pass{"merge_permutes", Tidied<MergePermutes>},
      Pass{"fold_weights", FoldWeights},  // Those that the rewrites have permuted.
      // These are last, since moving a node undoes its fusion.
      Pass{"fuse_elementwise", Infallible<FuseElementwise>},
      Pass{"fuse_into_products", Infallible<FuseIntoProducts>},
  };
  return kPasses;
}

absl::Span<const Pass> PassesUpTo(absl::string_view name) {
  const absl::Span<const Pass> all = AllPasses();
  return all.first(std::ranges::find(all, name, &Pass::name) - all.begin() + 1);
}

}  // namespace opmux

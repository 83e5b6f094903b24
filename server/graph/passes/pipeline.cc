#include "server/graph/passes/pipeline.h"

#include <array>

#include "server/graph/passes/fuse_elementwise.h"
#include "server/graph/passes/remove_unused.h"

namespace opmux {

absl::Span<const Pass> AllPasses() {
  static constexpr std::array kPasses = {
      Pass{"remove_unused", RemoveUnused},
      Pass{"fuse_elementwise", FuseElementwise},  // Last, since moving a node undoes its fusion.
  };
  return kPasses;
}

}  // namespace opmux

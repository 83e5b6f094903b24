// Seeded random graphs, for showing that how ops are run does not change their bits.
#pragma once

#include <map>

#include "tests/support/runner.h"

namespace opmux::test {

// Built one op at a time, so it also holds what each op gives when it runs by itself.
struct RandomGraph {
  BatchBuilder builder;
  std::map<std::string, Values> values;
};

// On tensors of up to side x side elements.
RandomGraph MakeGraph(Runner& runner, int64_t side, int ops, Rng& rng);

// Any NaN counts as the same.
void ExpectSameBits(const Outcome& outcome, const RandomGraph& graph);

}  // namespace opmux::test

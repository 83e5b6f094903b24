// When a call with many rows runs in slices. The proof that lets calls be joined also lets one be
// cut, with the same bits. Its intermediates then take a slice's memory, and stay in cache.
#pragma once

#include "server/plan/plan.h"

namespace opmux {

// The rows in a slice of a call that has `rows`, or 0 if it is better run whole. `threads` is the
// size of the CPU pool.
int64_t RowsPerSlice(const Plan& plan, int64_t rows, int threads);

}  // namespace opmux

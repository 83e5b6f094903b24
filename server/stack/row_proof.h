// Proves that a call with n rows computes, for each row, exactly what a call with one row does.
//
// It compares the two calls' graphs, from the outputs back to the inputs. Shapes, branches and
// arithmetic on sizes are settled by then, so nothing is assumed of how a model was written. Each
// pair of values must be the same in both, or hold one part for each row that follows from that row
// alone. Views do not move elements, so they are looked through.
#pragma once

#include "server/graph/known_values.h"

namespace opmux {

// Where the rows lie in a dense tensor: its elements are [blocks, rows, the rest]. With 0 blocks
// the tensor has no rows, and is the same for all.
struct RowLayout {
  bool operator==(const RowLayout&) const = default;

  int64_t blocks = 0;
};

// A graph before any pass, with no fault in its outputs.
struct GraphOfRows {
  const Graph& graph;
  KnownValues& known;
  int64_t rows;
};

// Gives the outputs' layouts, or an error that names the op which is in the way.
absl::StatusOr<std::vector<RowLayout>> ProveRowsApart(const GraphOfRows& one,
                                                      const GraphOfRows& many,
                                                      absl::Span<const RowLayout> inputs);

}  // namespace opmux

// The one reduction kernel. A thread joins at most 16 terms in a row, its work group joins the
// threads' states in a tree, and further passes join the groups'. The sizes of the kept dimensions
// have no say in that order.
#pragma once

#include <optional>

#include "kernels/gpu/commands.h"

namespace opmux::gpu {

// The texts work on a state s, with the fields a and b. They can read `n`, the number of terms, the
// parameter `p`, and `shift`.
struct Fold {
  Dtype a;
  Dtype b = Dtype::kI64;
  std::string empty = "0";     // s.a before any term; s.b starts at 0.
  std::string take;            // Sets s from the element x, of type X, at position t.
  std::string join;            // Joins the state o into s.
  std::string finish = "s.a";  // The result, of a's dtype unless `result` is set.
  std::optional<Dtype> result;

  double p = 0;
  std::optional<Array> shift;  // One value for each result.

  // If set, the fold has one result and no output, and this code checks s.a and s.b.
  std::function<absl::Status(int64_t, int64_t)> check;
};

// How many lanes share the terms of one result. `by_rows` means that those lie along the last
// dimension; otherwise most lanes go across results, to read neighbouring memory.
int64_t LanesAlong(int64_t terms, bool by_rows);

// Reduces those dimensions of x.
void RunFold(Commands& commands, const Fold& fold, const Array& x, DimSet dims, const Array& y);

// Folds into scratch memory, where the reduced dimensions have size 1.
Array FoldToScratch(Commands& commands, const Fold& fold, const Array& x, DimSet dims);

}  // namespace opmux::gpu

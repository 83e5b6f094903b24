// Reduces what a Tape computes, without storing it. Sums are pairwise, over a tree that follows
// from the number of terms alone, so that neither threads nor other results change any bits.
#pragma once

#include "kernels/cpu/program/tape_runner.h"

namespace opmux::cpu {

struct FoldTask {
  const Tape& tape;  // With one exposed output, of `dtype`.
  absl::Span<const Source> sources;
  Fold fold;
  Dtype dtype;
  int64_t results;
  int64_t terms;  // For each result.

  // The sources walk [terms, results] if set, and otherwise [results, terms].
  bool columns;
};

int64_t FoldScratchBytes(int64_t elements);

void RunFold(const FoldTask& task, std::byte* out, Scratch scratch, RunContext& context);

}  // namespace opmux::cpu

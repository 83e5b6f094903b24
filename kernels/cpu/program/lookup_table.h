// Runs a costly program of one 8- or 16-bit tensor, and scalars, by computing it on every possible
// input and looking the results up. The tape fills the table, so the bits are those of computing.
#pragma once

#include "kernels/core/program.h"
#include "kernels/cpu/program/tape_runner.h"

namespace opmux::cpu {

class LookupTable {
 public:
  // `tape` is the lowered program, and outlives this.
  LookupTable(const Program& program, const Tape& tape);

  // The size of the table, or 0 where one would not pay.
  int64_t ScratchBytes(const KernelCall& call) const { return costly_ ? TableBytes(call) : 0; }

  absl::Status Run(const KernelCall& call, absl::Span<Source> sources, RunContext& context) const;

 private:
  static int64_t TableBytes(const KernelCall& call);

  const Tape& tape_;
  bool costly_;
};

}  // namespace opmux::cpu

// Runs a Tape over blocks small enough that its intermediates stay in the L1 cache.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/cpu/program/block_reader.h"
#include "kernels/cpu/program/tape.h"

namespace opmux::cpu {

class TapeRunner {
 public:
  // A multiple of kGranule that follows from the arguments alone.
  static int64_t BlockSize(const Tape& tape, absl::Span<const Source> sources, int64_t elements);

  // The same for sources that may all need a buffer, and for any number of elements.
  static int64_t BufferedBlockSize(const Tape& tape, absl::Span<const Source> sources);

  // It keeps its blocks in `scratch`, which nothing else may use while it lives.
  TapeRunner(const Tape& tape, absl::Span<const Source> sources, int64_t block, Scratch scratch);

  // Makes an output land at `to`, or in its block buffer again when that is null.
  void Redirect(size_t output, std::byte* to);

  // Computes `count` elements, and more up to a whole granule. Returns null, or why it failed.
  const char* Evaluate(int64_t position, int64_t count);

  // As Evaluate, but between instructions it asks the cache for elements further on, or else memory
  // would stand idle while the tape computes.
  const char* EvaluateAndPrefetch(int64_t position, int64_t count);

  const std::byte* output(size_t index) const { return slots_[tape_.outputs()[index]]; }

 private:
  void Load(int64_t position, int64_t count);

  std::byte* BufferOf(int slot) const {
    return buffers_ + tape_.slots()[slot].buffer * buffer_bytes_;
  }

  const Tape& tape_;
  int64_t buffer_bytes_;
  std::byte* buffers_;
  absl::InlinedVector<BlockReader, 6> readers_;
  absl::InlinedVector<std::pair<const std::byte*, int64_t>, 6> dense_;  // Sources, and widths.
  absl::InlinedVector<std::byte*, 24> slots_;
};

// Runs a tape that cannot fail on parts of its one output, which is also the source `own`.
class TapeInPlace final : public Epilogue {
 public:
  TapeInPlace(const Tape& tape, absl::Span<const Source> sources, int own, std::byte* output);

  void Apply(int64_t first, int64_t rows, int64_t columns, int64_t stride,
             Scratch scratch) const override;

 private:
  const Tape& tape_;
  const absl::Span<const Source> sources_;
  std::byte* const output_;
  const bool buffered_;
};

// Fills each of the tape's outputs with `elements` elements.
absl::Status RunTape(const Tape& tape, absl::Span<const Source> sources,
                     absl::Span<std::byte* const> outputs, int64_t elements, RunContext& context);

}  // namespace opmux::cpu

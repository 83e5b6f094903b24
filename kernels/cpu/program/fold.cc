#include "kernels/cpu/program/fold.h"

#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

// A long fold is cut into parts of at least this many terms, whose results are folded in turn.
constexpr int64_t kShortestPart = 128;

// Columns of at least this many terms are first folded as kGranule interleaved ones. Vectors are
// then full even if there is only one column.
constexpr int64_t kInterleavedFrom = 2048;

// It limits a leaf, and so must not depend on how the sources happen to lie.
int64_t BlockOf(const FoldTask& task) {
  const bool plain = task.tape.instructions().size() <= 1 && task.sources.size() == 1 &&
                     SizeOf(task.sources[0].dtype) >= 4;
  return plain ? 8192 : TapeRunner::BufferedBlockSize(task.tape, task.sources);
}

class Folder {
 public:
  Folder(const FoldTask& task, RunContext& context)
      : task_(task),
        context_(context),
        loops_(task.tape.loops().folds[static_cast<size_t>(task.fold)][task.dtype]),
        width_(SizeOf(task.dtype)),
        block_(std::min(BlockOf(task), RoundUp(task.results * task.terms, kGranule))),
        leaf_(std::min(block_, loops_.longest_row)),
        strip_(std::min({task.results, block_, kWidestStrip})),
        part_(task.columns ? kShortestPart : std::min(Tiling::kElements, leaf_ * kMostLeaves)) {}

  int64_t parts() const { return CeilDiv(task_.terms, part_); }

  // Writes [parts, results] for columns, and [results, parts] for rows.
  void Run(std::byte* out) const {
    if (task_.columns) return Columns(out);
    if (task_.terms <= leaf_) return ShortRows(out);
    LongRows(out);
  }

  // For columns: the fold of a few terms, from that one on.
  void RunFrom(int64_t first, std::byte* out) const {
    const auto tile = [&](TapeRunner& runner, int64_t strip, int64_t last) {
      for (; strip < last; ++strip) {
        Strip(runner, out + strip * strip_ * width_, strip * strip_, first, task_.terms);
      }
    };
    ForEachTile(CeilDiv(task_.results, strip_), strip_ * (task_.terms - first), tile);
  }

 private:
  static constexpr int64_t kMostLeaves = 32;
  static constexpr int64_t kWidestStrip = 2048;
  static constexpr int64_t kRowsInTurn = 16;

  template <class Body>
  void ForEachTile(int64_t items, int64_t weight, Body body) const {
    Tiling(items, weight).Run(context_, [&](int64_t begin, int64_t end, Lane lane) {
      TapeRunner runner(task_.tape, task_.sources, block_, lane.scratch);
      body(runner, begin, end);
    });
  }

  static const std::byte* Terms(TapeRunner& runner, int64_t position, int64_t count) {
    runner.Evaluate(position, count);
    return runner.output(0);
  }

  void ShortRows(std::byte* out) const {
    const int64_t terms = task_.terms;
    ForEachTile(task_.results, terms, [&](TapeRunner& runner, int64_t row, int64_t end) {
      for (int64_t rows = 0; row < end; row += rows) {
        rows = std::min(block_ / terms, end - row);
        loops_.rows(out + row * width_, Terms(runner, row * terms, rows * terms), rows, terms);
      }
    });
  }

  void LongRows(std::byte* out) const {
    const int64_t terms = task_.terms;
    const auto tile = [&](TapeRunner& runner, int64_t item, int64_t last_item) {
      for (; item < last_item; ++item) {
        const int64_t row = item / parts() * terms;
        const int64_t begin = item % parts() * part_;
        const int64_t end = std::min(terms, begin + part_);
        alignas(64) std::array<std::byte, kMostLeaves * 8> leaves;
        int64_t count = 0;
        for (int64_t at = begin; at < end; at += leaf_, ++count) {
          const int64_t length = std::min(leaf_, end - at);
          runner.EvaluateAndPrefetch(row + at, length);
          loops_.rows(&leaves[count * width_], runner.output(0), 1, length);
        }
        loops_.rows(out + item * width_, leaves.data(), 1, count);
      }
    };
    ForEachTile(task_.results * parts(), std::min(terms, part_), tile);
  }

  void Columns(std::byte* out) const {
    const int64_t strips = CeilDiv(task_.results, strip_);
    const auto tile = [&](TapeRunner& runner, int64_t item, int64_t last_item) {
      for (; item < last_item; ++item) {
        const int64_t part = item / strips;
        const int64_t column = item % strips * strip_;
        Strip(runner, out + (part * task_.results + column) * width_, column, part * part_,
              std::min(task_.terms, (part + 1) * part_));
      }
    };
    ForEachTile(strips * parts(), strip_ * std::min(task_.terms, part_), tile);
  }

  void Strip(TapeRunner& runner, std::byte* totals, int64_t column, int64_t begin,
             int64_t end) const {
    const int64_t columns = std::min(strip_, task_.results - column);
    if (end - begin > kRowsInTurn) {
      const int64_t middle = begin + RoundUp((end - begin) / 2, kRowsInTurn);
      alignas(64) std::array<std::byte, kWidestStrip * 8> others;
      Strip(runner, totals, column, begin, middle);
      Strip(runner, others.data(), column, middle, end);
      return loops_.columns(totals, others.data(), 1, columns, true);
    }
    const int64_t step = columns == task_.results ? block_ / columns : 1;
    for (int64_t row = begin; row < end; row += step) {
      const int64_t rows = std::min(step, end - row);
      loops_.columns(totals, Terms(runner, row * task_.results + column, rows * columns), rows,
                     columns, row > begin);
    }
  }

  const FoldTask& task_;
  RunContext& context_;
  const FoldLoops& loops_;
  int64_t width_;
  int64_t block_;
  int64_t leaf_;   // Terms of a row that one loop folds.
  int64_t strip_;  // Columns that are folded together.
  int64_t part_;
};

// Folds an array that an earlier level of the task has made.
void FoldParts(const FoldTask& task, const std::byte* parts, int64_t terms, std::byte* out,
               Scratch scratch, RunContext& context) {
  const int64_t count = terms * task.results;
  Tape tape(task.tape.loops());
  tape.Expose(tape.Input(task.dtype));
  tape.Finish();
  const Source source = {task.dtype, parts, count, Walk(count, 1)};
  RunFold({tape, {&source, 1}, task.fold, task.dtype, task.results, terms, task.columns}, out,
          scratch, context);
}

void FoldInParts(const FoldTask& task, std::byte* out, Scratch scratch, RunContext& context) {
  const Folder folder(task, context);
  if (folder.parts() == 1) return folder.Run(out);
  std::byte* parts = scratch.Take(folder.parts() * task.results * SizeOf(task.dtype));
  folder.Run(parts);
  FoldParts(task, parts, folder.parts(), out, scratch, context);
}

}  // namespace

// Each level keeps at most 2 / kShortestPart of the one before, and there are fewer than 16.
// Interleaving adds less than 2 / kShortestPart of the elements.
int64_t FoldScratchBytes(int64_t elements) {
  return elements <= kShortestPart ? 0 : elements / (kShortestPart / 4) * 8 + 32 * Scratch::Size(1);
}

void RunFold(const FoldTask& task, std::byte* out, Scratch scratch, RunContext& context) {
  const Loops& loops = task.tape.loops();
  if (task.terms == 0) {
    return loops.folds[static_cast<size_t>(task.fold)][task.dtype].columns(out, nullptr, 0,
                                                                           task.results, false);
  }
  if (!task.columns || task.terms < kInterleavedFrom)
    return FoldInParts(task, out, scratch, context);

  // The same elements as a matrix that is kGranule times as wide, and then the rows left over.
  FoldTask wide = task;
  wide.results *= kGranule;
  wide.terms /= kGranule;
  const int64_t row_bytes = task.results * SizeOf(task.dtype);
  std::byte* parts = scratch.Take((kGranule + 1) * row_bytes);
  FoldInParts(wide, parts, scratch, context);
  const bool rest = task.terms % kGranule != 0;
  if (rest) Folder(task, context).RunFrom(wide.terms * kGranule, parts + kGranule * row_bytes);
  FoldParts(task, parts, kGranule + (rest ? 1 : 0), out, scratch, context);
}

}  // namespace opmux::cpu

#include "kernels/cpu/program/tape_runner.h"

#include <atomic>
#include <cstring>

#include "kernels/core/program.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

// An output this large would only push the inputs out of the last cache on its way to memory.
constexpr int64_t kStreamingBytes = int64_t{16} << 20;

class TileWriter {
 public:
  // An output that is `buffered`, by its bit, is written only when its block is complete.
  TileWriter(const Tape& tape, absl::Span<std::byte* const> outputs, uint64_t buffered,
             bool streaming, bool prefetching)
      : tape_(tape),
        outputs_(outputs),
        buffered_(streaming ? kAll : buffered),
        streaming_(streaming),
        prefetching_(prefetching) {}

  // Both return null, or why the tape failed.
  const char* WriteAll(TapeRunner& runner, int64_t position, int64_t end, int64_t block) const {
    while (position < end) {
      int64_t count = std::min(block, end - position);
      if (count > kGranule) count -= count % kGranule;  // Only the last few elements are copied.
      if (const char* why = Write(runner, position, count)) return why;
      position += count;
    }
    return nullptr;
  }

  const char* Write(TapeRunner& runner, int64_t position, int64_t count) const {
    const uint64_t buffered = count % kGranule == 0 ? buffered_ : kAll;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      runner.Redirect(i, (buffered >> i & 1) == 0 ? outputs_[i] + position * Width(i) : nullptr);
    }
    const char* failure = prefetching_ ? runner.EvaluateAndPrefetch(position, count)
                                       : runner.Evaluate(position, count);
    for (size_t i = 0; failure == nullptr && i < outputs_.size(); ++i) {
      if ((buffered >> i & 1) == 0) continue;
      std::byte* to = outputs_[i] + position * Width(i);
      const int64_t bytes = count * Width(i);
      if (streaming_ && (reinterpret_cast<uintptr_t>(to) | bytes) % 64 == 0) {
        tape_.loops().stream(to, runner.output(i), bytes);
      } else {
        std::memcpy(to, runner.output(i), bytes);
      }
    }
    return failure;
  }

 private:
  static constexpr uint64_t kAll = ~uint64_t{0};
  static_assert(Program::kMaxInstructions <= 64, "each output needs a bit");

  int64_t Width(size_t output) const { return tape_.slots()[tape_.outputs()[output]].width; }

  const Tape& tape_;
  absl::Span<std::byte* const> outputs_;
  uint64_t buffered_;
  bool streaming_;
  bool prefetching_;
};

// Whether an instruction would read an input that an earlier one has overwritten in place.
bool Clobbers(const Tape& tape, int input, int output) {
  const absl::Span<const Tape::Instruction> all = tape.instructions();
  const auto* writer = std::ranges::find(all, output, &Tape::Instruction::out);
  return std::any_of(writer + 1, all.end(), [input](const Tape::Instruction& later) {
    return std::ranges::count(later.in, input) > 0;
  });
}

}  // namespace

int64_t TapeRunner::BlockSize(const Tape& tape, absl::Span<const Source> sources,
                              int64_t elements) {
  const bool unbuffered =
      tape.instructions().size() <= 1 && std::ranges::all_of(sources, [](const Source& source) {
        return source.dense() && SizeOf(source.dtype) >= 4;
      });
  const int64_t block = unbuffered ? 8192 : BufferedBlockSize(tape, sources);
  return std::min(block, RoundUp(elements, kGranule));
}

int64_t TapeRunner::BufferedBlockSize(const Tape& tape, absl::Span<const Source> sources) {
  constexpr int64_t kCacheBytes = 24 << 10;
  const int64_t live = (tape.buffers() + std::ssize(sources)) * tape.widest();
  return std::clamp<int64_t>(kCacheBytes / live / 64, 1, 16) * 64;
}

TapeRunner::TapeRunner(const Tape& tape, absl::Span<const Source> sources, int64_t block,
                       Scratch scratch)
    : tape_(tape), buffer_bytes_(block * tape.widest()), slots_(tape.slots().size()) {
  buffers_ = scratch.Take(tape.buffers() * buffer_bytes_);
  for (const Source& source : sources) {
    readers_.emplace_back(tape.loops(), source, block, scratch);
    if (source.dense()) dense_.emplace_back(source.data, SizeOf(source.dtype));
  }
  for (const Tape::Instruction& instruction : tape.instructions()) {
    slots_[instruction.out] = BufferOf(instruction.out);
  }
}

void TapeRunner::Redirect(size_t output, std::byte* to) {
  const int slot = tape_.outputs()[output];
  slots_[slot] = to != nullptr ? to : BufferOf(slot);
}

void TapeRunner::Load(int64_t position, int64_t count) {
  const int* input = tape_.inputs().data();
  for (BlockReader& reader : readers_) {
    slots_[*input++] = const_cast<std::byte*>(reader.Read(position, count));
  }
}

const char* TapeRunner::Evaluate(int64_t position, int64_t count) {
  Load(position, count);
  std::byte** slots = slots_.data();
  const int64_t padded = RoundUp(count, kGranule);
  for (const auto& [loop, failure, out, in] : tape_.instructions()) {
    if (!loop(slots[out], slots[in[0]], slots[in[1]], slots[in[2]], padded)) return failure;
  }
  return nullptr;
}

const char* TapeRunner::EvaluateAndPrefetch(int64_t position, int64_t count) {
  if (tape_.instructions().empty()) return Evaluate(position, count);
  Load(position, count);
  std::byte** slots = slots_.data();
  const int64_t padded = RoundUp(count, kGranule);
  constexpr int64_t kLeadBytes = 4096;
  const int64_t share = RoundUp(CeilDiv(count, std::ssize(tape_.instructions())), kGranule);
  int64_t next = position + count;
  for (const auto& [loop, failure, out, in] : tape_.instructions()) {
    const int64_t wanted = std::min(share, position + 2 * count - next);
    for (const auto& [data, width] : dense_) {
      const std::byte* from = data + next * width + kLeadBytes;
      for (int64_t at = 0; at < wanted * width; at += 64) __builtin_prefetch(from + at, 0, 2);
    }
    next += wanted;
    if (!loop(slots[out], slots[in[0]], slots[in[1]], slots[in[2]], padded)) return failure;
  }
  return nullptr;
}

TapeInPlace::TapeInPlace(const Tape& tape, absl::Span<const Source> sources, int own,
                         std::byte* output)
    : tape_(tape),
      sources_(sources),
      output_(output),
      buffered_(Clobbers(tape, tape.inputs()[own], tape.outputs()[0])) {}

void TapeInPlace::Apply(int64_t first, int64_t rows, int64_t columns, int64_t stride,
                        Scratch scratch) const {
  if (columns == stride) columns *= std::exchange(rows, 1);
  const int64_t block = TapeRunner::BlockSize(tape_, sources_, columns);
  const TileWriter writer(tape_, {&output_, 1}, buffered_, /*streaming=*/false,
                          /*prefetching=*/false);
  TapeRunner runner(tape_, sources_, block, scratch);
  for (int64_t row = 0; row < rows; ++row) {
    writer.WriteAll(runner, first + row * stride, first + row * stride + columns, block);
  }
}

absl::Status RunTape(const Tape& tape, absl::Span<const Source> sources,
                     absl::Span<std::byte* const> outputs, int64_t elements, RunContext& context) {
  bool streaming = elements * tape.slots()[tape.outputs()[0]].width >= kStreamingBytes;
  uint64_t buffered = 0;
  for (size_t out = 0; out < outputs.size(); ++out) {
    for (size_t in = 0; in < sources.size(); ++in) {
      if (sources[in].data != outputs[out]) continue;
      streaming = false;  // Its lines are in cache already.
      if (Clobbers(tape, tape.inputs()[in], tape.outputs()[out])) buffered |= uint64_t{1} << out;
    }
  }
  // Short blocks mix the reads of several inputs with the writes, which memory serves faster. With
  // more arithmetic, they would cost more than that gains.
  const bool memory_bound =
      tape.instructions().size() <= 2 && std::ranges::count_if(sources, &Source::dense) >= 2;
  const int64_t streamed = memory_bound ? 128 : 512;
  const int64_t block = TapeRunner::BlockSize(tape, sources, streaming ? streamed : elements);
  // The processor itself keeps up with one loop that runs straight through.
  const bool prefetching =
      streaming || (elements >= Tiling::kElements && tape.instructions().size() > 1);
  const TileWriter writer(tape, outputs, buffered, streaming, prefetching);
  std::atomic<const char*> failure = nullptr;
  Tiling(elements, 1).Run(context, [&](int64_t position, int64_t end, Lane lane) {
    TapeRunner runner(tape, sources, block, lane.scratch);
    if (const char* why = writer.WriteAll(runner, position, end, block)) {
      failure.store(why, std::memory_order_relaxed);
    }
    if (streaming) tape.loops().fence();
  });
  const char* why = failure.load(std::memory_order_relaxed);
  return why == nullptr ? absl::OkStatus() : absl::InvalidArgumentError(why);
}

}  // namespace opmux::cpu

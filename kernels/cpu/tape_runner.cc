#include "kernels/cpu/tape_runner.h"

#include <atomic>
#include <cstring>

#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

// An output this large would only push the inputs out of the last cache on its way to memory.
constexpr int64_t kStreamingBytes = int64_t{16} << 20;

class TileWriter {
 public:
  TileWriter(const Tape& tape, absl::Span<std::byte* const> outputs, bool buffered, bool streaming)
      : tape_(tape), outputs_(outputs), buffered_(buffered || streaming), streaming_(streaming) {}

  const char* Write(TapeRunner& runner, int64_t position, int64_t count) const {
    const bool direct = count % kGranule == 0 && !buffered_;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      runner.Redirect(i, direct ? outputs_[i] + position * Width(i) : nullptr);
    }
    if (const char* failure = runner.Evaluate(position, count)) return failure;
    if (direct) return nullptr;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      std::byte* to = outputs_[i] + position * Width(i);
      const int64_t bytes = count * Width(i);
      if (streaming_ && (reinterpret_cast<uintptr_t>(to) | bytes) % 64 == 0) {
        tape_.loops().stream(to, runner.output(i), bytes);
      } else {
        std::memcpy(to, runner.output(i), bytes);
      }
    }
    return nullptr;
  }

 private:
  int64_t Width(size_t output) const { return tape_.slots()[tape_.outputs()[output]].width; }

  const Tape& tape_;
  absl::Span<std::byte* const> outputs_;
  bool buffered_;
  bool streaming_;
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
  constexpr int64_t kCacheBytes = 24 << 10;
  const bool unbuffered =
      tape.instructions().size() <= 1 && std::ranges::all_of(sources, [](const Source& source) {
        return source.dense() && SizeOf(source.dtype) >= 4;
      });
  const int64_t live = (tape.buffers() + std::ssize(sources)) * tape.widest();
  const int64_t block =
      unbuffered ? 8192 : std::clamp<int64_t>(kCacheBytes / live / 64, 1, 16) * 64;
  return std::min(block, RoundUp(elements, kGranule));
}

TapeRunner::TapeRunner(const Tape& tape, absl::Span<const Source> sources, int64_t block)
    : tape_(tape), buffer_bytes_(block * tape.widest()), slots_(tape.slots().size()) {
  int64_t bytes = tape.buffers() * buffer_bytes_;
  for (const Source& source : sources) bytes += BlockReader::ScratchBytes(source.dtype, block);
  Scratch scratch = Scratch::OfThread(bytes);
  buffers_ = scratch.Take(tape.buffers() * buffer_bytes_);
  for (const Source& source : sources) readers_.emplace_back(tape.loops(), source, block, scratch);
  for (const Tape::Instruction& instruction : tape.instructions()) {
    slots_[instruction.out] = BufferOf(instruction.out);
  }
}

void TapeRunner::Redirect(size_t output, std::byte* to) {
  const int slot = tape_.outputs()[output];
  slots_[slot] = to != nullptr ? to : BufferOf(slot);
}

const char* TapeRunner::Evaluate(int64_t position, int64_t count) {
  std::byte** slots = slots_.data();
  const int* input = tape_.inputs().data();
  for (BlockReader& reader : readers_) {
    slots[*input++] = const_cast<std::byte*>(reader.Read(position, count));
  }
  const int64_t padded = RoundUp(count, kGranule);
  for (const auto& [loop, failure, out, in] : tape_.instructions()) {
    if (!loop(slots[out], slots[in[0]], slots[in[1]], slots[in[2]], padded)) return failure;
  }
  return nullptr;
}

absl::Status RunTape(const Tape& tape, absl::Span<const Source> sources,
                     absl::Span<std::byte* const> outputs, int64_t elements, RunContext& context) {
  bool streaming = elements * tape.slots()[tape.outputs()[0]].width >= kStreamingBytes;
  bool buffered = false;
  for (size_t out = 0; out < outputs.size(); ++out) {
    for (size_t in = 0; in < sources.size(); ++in) {
      if (sources[in].data != outputs[out]) continue;
      streaming = false;  // Its lines are in cache already.
      buffered |= Clobbers(tape, tape.inputs()[in], tape.outputs()[out]);
    }
  }
  const int64_t block = TapeRunner::BlockSize(tape, sources, streaming ? 512 : elements);
  const TileWriter writer(tape, outputs, buffered, streaming);
  std::atomic<const char*> failure = nullptr;
  Tiling(elements, 1).Run(context, [&](int64_t position, int64_t end, int /*lane*/) {
    TapeRunner runner(tape, sources, block);
    while (position < end) {
      int64_t count = std::min(block, end - position);
      if (count > kGranule) count -= count % kGranule;  // Only the last few elements are copied.
      if (const char* why = writer.Write(runner, position, count)) {
        failure.store(why, std::memory_order_relaxed);
        break;
      }
      position += count;
    }
    if (streaming) tape.loops().fence();
  });
  const char* why = failure.load(std::memory_order_relaxed);
  return why == nullptr ? absl::OkStatus() : absl::InvalidArgumentError(why);
}

}  // namespace opmux::cpu

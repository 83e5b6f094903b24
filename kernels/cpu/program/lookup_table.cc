#include "kernels/cpu/program/lookup_table.h"

#include <numeric>

#include "kernels/core/status.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

// What one lookup takes, on the scale of PriorSeconds.
constexpr double kLookupSeconds = 0.7e-9;

// How often each entry must be used, on average, to pay for computing it.
constexpr int64_t kLeastReuse = 4;

bool Varies(const TensorRef& tensor) { return tensor.elements() > 1; }
int64_t Entries(Dtype key) { return int64_t{1} << (8 * SizeOf(key)); }

template <class Key>
const std::byte* AllKeys() {
  static const auto& keys = *[] {
    auto* all = new std::array<Key, size_t{1} << (8 * sizeof(Key))>;
    std::iota(all->begin(), all->end(), Key{0});
    return all;
  }();
  return reinterpret_cast<const std::byte*>(keys.data());
}

template <class Key>
void LookUp(const TensorRef& keys, const std::byte* table, const TensorRef& out,
            RunContext& context) {
  WithWidth(SizeOf(out.dtype()), [&]<class T>(T) {
    Tiling(out.elements(), 1).Run(context, [&](int64_t begin, int64_t end, Lane /*lane*/) {
      const Key* from = reinterpret_cast<const Key*>(keys.data);
      const T* entries = reinterpret_cast<const T*>(table);
      T* to = reinterpret_cast<T*>(out.data);
#pragma GCC unroll 8
      for (int64_t i = begin; i < end; ++i) to[i] = entries[from[i]];
    });
  });
}

}  // namespace

LookupTable::LookupTable(const Program& program, const Tape& tape) : tape_(tape) {
  // Each loop beyond the ops' own converts or rounds, and so does loading the key.
  double seconds =
      PriorSeconds(Complexity::kSimple) *
      static_cast<double>(1 + std::ssize(tape.instructions()) - std::ssize(program.instructions));
  bool fallible = false;  // The table would hold keys that the tensor may lack.
  for (const Program::Instruction& instruction : program.instructions) {
    seconds += PriorSeconds(instruction.op->complexity);
    fallible |= instruction.op->fallible_dtypes.contains(instruction.dtype);
  }
  costly_ = !fallible && program.outputs.size() == 1 && seconds > kLookupSeconds;
}

int64_t LookupTable::TableBytes(const KernelCall& call) {
  if (std::ranges::count_if(call.inputs, Varies) != 1) return 0;
  const TensorRef& keys = *std::ranges::find_if(call.inputs, Varies);
  if (SizeOf(keys.dtype()) > 2 || keys.elements() < kLeastReuse * Entries(keys.dtype())) return 0;
  return Entries(keys.dtype()) * SizeOf(call.outputs[0].dtype());
}

absl::Status LookupTable::Run(const KernelCall& call, absl::Span<Source> sources,
                              RunContext& context) const {
  const TensorRef* keys = std::ranges::find_if(call.inputs, Varies);
  const bool bytes = SizeOf(keys->dtype()) == 1;
  const int64_t entries = Entries(keys->dtype());
  sources[keys - call.inputs.begin()] = {
      keys->dtype(), bytes ? AllKeys<uint8_t>() : AllKeys<uint16_t>(), entries, Walk(entries, 1)};
  OPMUX_RETURN_IF_ERROR(RunTape(tape_, sources, {call.scratch}, entries, context));
  (bytes ? LookUp<uint8_t> : LookUp<uint16_t>)(*keys, call.scratch, call.outputs[0], context);
  context.UsedLookupTable();
  return absl::OkStatus();
}

}  // namespace opmux::cpu

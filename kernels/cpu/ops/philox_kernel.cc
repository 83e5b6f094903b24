// philox: each block of four words follows from the key and its own number alone.
#include <cstring>

#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

absl::Status Philox(const Loops& loops, const KernelCall& call, RunContext& context) {
  constexpr int64_t kBlocks = 16 * kGranule;
  std::array<uint64_t, 2> key;
  std::memcpy(key.data(), call.inputs[0].data, sizeof key);
  const int64_t count = call.outputs[0].elements();
  auto* y = reinterpret_cast<uint32_t*>(call.outputs[0].data);
  Tiling(CeilDiv(count, 4 * kBlocks), 16 * kBlocks)
      .Run(context, [&](int64_t begin, int64_t end, Lane /*lane*/) {
        std::array<uint32_t, 4 * kBlocks> words;
        for (int64_t block = begin * kBlocks; block < end * kBlocks; block += kBlocks) {
          const int64_t wanted = std::min(4 * kBlocks, count - 4 * block);
          loops.philox(words.data(), key[0], key[1], block, RoundUp(CeilDiv(wanted, 4), kGranule));
          std::copy_n(words.data(), wanted, y + 4 * block);
        }
      });
  return absl::OkStatus();
}

}  // namespace

void AddPhiloxKernel(KernelTable& table) { table["philox"] = {Philox}; }

}  // namespace opmux::cpu

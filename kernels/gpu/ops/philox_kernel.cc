// philox: a thread for each block of four words. A buffer's padding has room for the last block.
#include "kernels/gpu/ops/kernel_table.h"

namespace opmux::gpu {
namespace {

constexpr absl::string_view kPhiloxBody = R"(
  const i64 block = group * LANES + lane;
  if (4 * block >= arg[0]) return;
  GLOBAL const u32* key = (GLOBAL const u32*)b0;
  u32 x[4] = {(u32)block, (u32)(block >> 32), key[2], key[3]};
  for (u32 i = 0; i < 10; ++i) {
    const u64 a = (u64)x[0] * 0xD2511F53u, b = (u64)x[2] * 0xCD9E8D57u;
    x[0] = (u32)(b >> 32) ^ x[1] ^ (key[0] + i * 0x9E3779B9u);
    x[1] = (u32)b;
    x[2] = (u32)(a >> 32) ^ x[3] ^ (key[1] + i * 0xBB67AE85u);
    x[3] = (u32)a;
  }
  for (int i = 0; i < 4; ++i) ((GLOBAL u32*)b1)[4 * block + i] = x[i];
)";

void Philox(const KernelCall& call, Commands& commands) {
  const TensorRef& y = call.outputs[0];
  const KernelSource source = {2, "", std::string(kPhiloxBody)};
  commands.Run({source,
                {AddressOf(call.inputs[0].data), AddressOf(y.data)},
                CeilDiv(y.elements(), int64_t{4} * kLanes),
                {y.elements()}});
}

}  // namespace

void AddPhiloxKernel(KernelTable& table) { table["philox"] = Philox; }

}  // namespace opmux::gpu
